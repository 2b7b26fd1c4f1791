"""Notes what a worker makes with `tempfile`, which a kill keeps it from removing.

TMPDIR stays as it is, and a name there does not say who made it. So each file or directory gets a
link in a directory of the agent's. Caches have fixed names and are not made this way, so they stay.
"""

import contextlib
import functools
import os
import pathlib
import shutil
from collections.abc import Callable
from typing import Any

from trainshed.worker import briefing, import_hooks

_FIRST_PRUNING = 256

_notes_until_pruning = _FIRST_PRUNING


def install() -> None:
    import_hooks.after_import({"tempfile": _patch_tempfile, "ray.train._checkpoint": _patch_ray})


def note(path: str) -> str:
    """Have `path` removed if this attempt does not succeed."""
    global _notes_until_pruning
    with contextlib.suppress(KeyError, OSError):
        links = _links(os.environ[briefing.FILE_VARIABLE])
        links.mkdir(exist_ok=True)
        _notes_until_pruning -= 1
        if _notes_until_pruning < 0:  # a loader may make a file for each sample
            _notes_until_pruning = _FIRST_PRUNING + _prune(links)
        os.symlink(path, links / os.path.basename(path))
    return path


def clear(briefing_file: pathlib.Path, *, keep: bool) -> None:
    """For the agent, once the workers are gone. What a finished program left, it meant to."""
    links = _links(briefing_file)
    for link in () if keep else links.glob("*"):
        with contextlib.suppress(OSError):
            path = os.readlink(link)
            shutil.rmtree(path, ignore_errors=True)
            os.unlink(path)
    shutil.rmtree(links, ignore_errors=True)


def _links(briefing_file: str | os.PathLike[str]) -> pathlib.Path:
    return pathlib.Path(briefing_file).with_name("temporary")


def _prune(links: pathlib.Path) -> int:
    """Return how many are left."""
    left = 0
    for link in links.iterdir():
        if link.exists():
            left += 1
        else:
            link.unlink(missing_ok=True)
    return left


def _patch_tempfile(tempfile: Any) -> None:
    def noting(make: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(make)
        def make_and_note(*args: Any, **kwargs: Any) -> Any:
            made = make(*args, **kwargs)
            path = os.path.abspath(os.fsdecode(made[1] if isinstance(made, tuple) else made))
            # Elsewhere, as in `mkdtemp(dir="runs")`, the program may only want a new name.
            with contextlib.suppress(FileNotFoundError):  # there is no usable temp directory
                if os.path.dirname(path) == os.path.abspath(tempfile.gettempdir()):
                    note(path)
            return made

        return make_and_note

    tempfile.mkdtemp = noting(tempfile.mkdtemp)
    tempfile._mkstemp_inner = noting(tempfile._mkstemp_inner)  # behind every named file


def _patch_ray(module: Any) -> None:
    """Ray names the directory that it downloads a checkpoint to by itself."""
    if name := getattr(module.Checkpoint, "_get_temporary_checkpoint_dir", None):
        module.Checkpoint._get_temporary_checkpoint_dir = lambda self: note(name(self))
