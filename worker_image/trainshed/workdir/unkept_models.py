"""Finds the models that a program has saved outside its working directory, to end with the pod."""

import contextlib
from collections.abc import Collection

from trainshed.workdir import tree

_MODELS = (".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".distcp", ".onnx", ".h5", ".keras")
_SYSTEM = frozenset({"/dev", "/proc", "/run", "/sys", "/trainshed", "/usr"})
_PACKAGES = ("site-packages", "dist-packages")  # `pip install` writes .pth and .bin files
# Further down, only directories that have changed are entered: an image has too many.
_DEPTH = 3


def find(root: str, left_out: Collection[str], since_ns: int) -> tree.Tree:
    """By absolute path. Hidden directories hold caches, as do some of those `left_out`."""
    found: tree.Tree = {}
    queue = [(root, 1)]
    for directory, depth in queue:
        for child in tree.children(directory):
            if child.name.startswith(".") or child.path in left_out or child.path in _SYSTEM:
                continue
            with contextlib.suppress(OSError):
                if child.is_dir(follow_symlinks=False):
                    if child.name in _PACKAGES:
                        continue
                    if depth <= _DEPTH or child.stat().st_ctime_ns >= since_ns:
                        queue.append((child.path, depth + 1))
                elif child.name.endswith(_MODELS) and child.is_file(follow_symlinks=False):
                    entry = tree.Entry.of_file(child.stat())
                    if entry.ctime_ns >= since_ns:
                        found[child.path] = entry
    return found
