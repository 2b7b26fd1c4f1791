"""DCP's `async_save` into S3. It stages into the same memory each time, and both ranks write."""

import bucket
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint import filesystem, staging


class Files(filesystem.FileSystem):
    def create_stream(self, path, mode):
        opener = bucket.FILES.open_input_file if "r" in mode else bucket.FILES.open_output_stream
        return opener(str(path))

    def rename(self, path, new_path):
        bucket.FILES.move(str(path), str(new_path))

    def mkdir(self, path):
        """S3 needs none."""

    def exists(self, path):
        return bucket.FILES.get_file_info(str(path)).is_file

    def rm_file(self, path):
        bucket.FILES.delete_file(str(path))


class Saver:
    def __init__(self):
        self._group, self._saving = dist.new_group(), None  # DDP goes on using the default group
        options = staging.StagingOptions(
            use_pinned_memory=False,
            use_shared_memory=False,
            use_async_staging=False,
            use_non_blocking_copy=False,
        )
        self._stager = staging.DefaultStager(options)

    def load(self, state):
        if not (name := dist.get_rank() == 0 and bucket.latest()):
            return None
        reader = dcp.FileSystemReader(f"{bucket.HOME}/{name}")
        reader.fs = Files()
        dcp.load(state, storage_reader=reader, no_dist=True)
        return state

    def save(self, state, step):
        def commit(saving):
            if dist.get_rank() == 0 and not saving.exception():
                bucket.commit(str(step))

        if self._saving:
            self._saving.result()
        writer = dcp.FileSystemWriter(f"{bucket.HOME}/{step}", sync_files=False)
        writer.fs = Files()
        self._saving = dcp.async_save(
            state, storage_writer=writer, process_group=self._group, async_stager=self._stager
        )
        self._saving.add_done_callback(commit)
