"""How the peers keep their latest checkpoint in S3. A file says which one is whole."""

import contextlib
import functools
import os
import shutil

import pyarrow.fs
import torch
import torch.distributed as dist

FILES, HOME = pyarrow.fs.FileSystem.from_uri(os.environ["BUCKET_URI"])

_LATEST = f"{HOME}/latest"
_BUFFER_BYTES = 2**23
_copy = functools.partial(pyarrow.fs.copy_files, chunk_size=_BUFFER_BYTES)


def latest():
    with contextlib.suppress(FileNotFoundError), FILES.open_input_stream(_LATEST) as file:
        return file.read().decode()
    return None


def commit(name):
    earlier = latest()
    with FILES.open_output_stream(_LATEST) as file:
        file.write(name.encode())
    if earlier not in (None, name):
        FILES.delete_dir(f"{HOME}/{earlier}")


def save(state, name):
    with FILES.open_output_stream(f"{HOME}/{name}/state.pt") as file:
        torch.save(state, file)
    commit(name)


def load(name):
    with FILES.open_input_file(f"{HOME}/{name}/state.pt") as file:
        return torch.load(file)


def upload(directory, name):
    """Its files go in parallel, and so do the parts of each."""
    _copy(os.path.abspath(directory), f"{HOME}/{name}", destination_filesystem=FILES)
    commit(name)


def start_from_latest(directory):
    """Replaces what is in `out`. `directory` gives the place there for a checkpoint's name.

    Rank 0 downloads for both ranks, where on two nodes each would.
    """
    dist.init_process_group("gloo")
    if dist.get_rank() == 0:
        shutil.rmtree("out", ignore_errors=True)
        os.makedirs("out")
        if name := latest():
            os.makedirs(target := os.path.abspath(directory(name)), exist_ok=True)
            _copy(f"{HOME}/{name}", target, source_filesystem=FILES)
    dist.barrier()
