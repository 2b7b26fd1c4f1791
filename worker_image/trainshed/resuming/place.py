"""Where the adapters keep their records and their own checkpoints."""

import os
import pathlib

from trainshed.runtime.attempt_config import AttemptConfig


def base(config: AttemptConfig, output: str) -> str:
    """The directory that holds theirs. Without storage, only `output` may be on a volume."""
    if config.kept_dir and os.access(config.kept_dir, os.W_OK):
        return os.path.realpath(config.kept_dir)
    # Beside it if that is on the same volume, since scripts refuse an output that is not empty.
    output = os.path.realpath(output)
    is_inside = os.path.ismount(output) or not os.access(os.path.dirname(output), os.W_OK)
    return output if is_inside else os.path.dirname(output)


def outlives_pod(config: AttemptConfig, directory: str) -> bool:
    mounts = config.job.pod_local_mounts
    if mounts is None or (config.kept_dir and directory == os.path.realpath(config.kept_dir)):
        return True
    path = pathlib.Path(directory)
    mount = next(str(each) for each in (path, *path.parents) if os.path.ismount(each))
    return mount not in {"/", *map(os.path.realpath, mounts)}
