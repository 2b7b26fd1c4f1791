"""DLRover's flash checkpoint: a save goes to shared memory, and its agent puts that in S3."""

import os

import bucket
from dlrover.python.common.serialize import ClassMeta
from dlrover.python.common.storage import PosixDiskStorage
from dlrover.trainer.torch.flash_checkpoint import ddp


class Storage(PosixDiskStorage):
    """DLRover knows only mounted storage. Its own small records stay on the RAM disk."""

    def write_state_dict(self, state_dict, path, write_func=None):
        bucket.save(state_dict, _step_of(path))

    def read_state_dict(self, path, read_func):
        return bucket.load(_step_of(path))

    def get_class_meta(self):
        return ClassMeta(module_path=__name__, class_name=type(self).__name__)


class Saver:
    def __init__(self):
        ddp.get_checkpoint_storage = lambda _: Storage()  # the checkpointer takes no other
        self._checkpointer = ddp.DdpCheckpointer(os.path.abspath("out"))

    def load(self, state):
        return self._checkpointer.load_checkpoint()

    def save(self, state, step):
        self._checkpointer.save_checkpoint(step, state)


def _step_of(path):
    return os.path.basename(os.path.dirname(path))
