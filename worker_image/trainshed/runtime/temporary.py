"""Notes what a worker makes with `tempfile`, which a kill keeps it from removing.

TMPDIR stays as it is, and a name there does not say who made it. So each file or directory gets a
link in a directory of the agent's. Caches have fixed names and are not made this way, so they stay.
"""

import contextlib
import os
import pathlib
import shutil

from trainshed.runtime import attempt_config

_FIRST_PRUNING = 256
_DESTINATION = ".trainshed-destination"

_notes_until_pruning = _FIRST_PRUNING


def note(path: str) -> str:
    """Have `path` removed if this attempt does not succeed."""
    global _notes_until_pruning
    with contextlib.suppress(KeyError, OSError):
        links = _links(os.environ[attempt_config.FILE_VARIABLE])
        links.mkdir(exist_ok=True)
        _notes_until_pruning -= 1
        if _notes_until_pruning < 0:  # a loader may make a file for each sample
            _notes_until_pruning = _FIRST_PRUNING + _prune(links)
        os.symlink(path, links / os.path.basename(path))
    return path


def bequeath(path: str, target: str) -> list[str]:
    """Have the file `path` copied to `target` after a kill. Returns what to remove, to undo it."""
    os.symlink(target, marker := note(path) + _DESTINATION)
    return [note(marker), path]


def clear(config_file: pathlib.Path, *, keep: bool) -> None:
    """For the agent, once the workers are gone. What a finished program left, it meant to."""
    links = _links(config_file)
    for link in links.glob(f"*{_DESTINATION}"):
        with contextlib.suppress(OSError):
            marker = os.readlink(link)
            if not os.path.exists(target := os.readlink(marker)):
                os.rename(shutil.copy2(marker.removesuffix(_DESTINATION), links / "copy"), target)
    for link in () if keep else links.glob("*"):
        with contextlib.suppress(OSError):
            path = os.readlink(link)
            shutil.rmtree(path, ignore_errors=True)
            os.unlink(path)
    shutil.rmtree(links, ignore_errors=True)


def _links(config_file: str | os.PathLike[str]) -> pathlib.Path:
    return pathlib.Path(config_file).with_name("temporary")


def _prune(links: pathlib.Path) -> int:
    """Return how many are left."""
    left = 0
    for link in links.iterdir():
        if link.exists():
            left += 1
        else:
            link.unlink(missing_ok=True)
    return left
