"""What a directory holds, as far as it is worth keeping."""

import dataclasses
import fnmatch
import heapq
import math
import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from trainshed.checkpoints import mounts
from trainshed.protocol.job import RESUME_DIR
from trainshed.protocol.messages import Files

MAX_PATHS_NAMED = 5
SMALL_BYTES = 16 << 20

_CACHE_NAMES = {"__pycache__", ".cache"}
_CACHE_MARKS = {"CACHEDIR.TAG", "pyvenv.cfg"}
_CACHE_VARIABLES = (
    *("HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "TORCH_HOME", "XDG_CACHE_HOME"),
    *("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "PIP_CACHE_DIR", "UV_CACHE_DIR"),
)
# An image that names no working directory has the root for one.
_SYSTEM_NAMES = "bin boot dev etc lib lib32 lib64 opt proc run sbin sys tmp trainshed usr var"
SYSTEM = frozenset(f"/{name}" for name in _SYSTEM_NAMES.split())


class Entry(NamedTuple):
    kind: Literal["file", "directory", "link"]
    size: int = 0
    mtime_ns: int = 0
    mode: int = 0
    target: str = ""
    ctime_ns: int = 0  # shows a write that put the mtime back; it means nothing in another pod

    @classmethod
    def of_file(cls, found: os.stat_result) -> "Entry":
        mode = stat.S_IMODE(found.st_mode)
        return cls("file", found.st_size, found.st_mtime_ns, mode, ctime_ns=found.st_ctime_ns)

    def portable(self) -> "Entry":
        return self._replace(ctime_ns=0)


Tree = dict[str, Entry]  # by relative path
DIRECTORY = Entry("directory")


@dataclasses.dataclass(frozen=True)
class Scope:
    root: str
    patterns: Sequence[str] | None = None  # runConfig.keepPaths
    foreign: frozenset[str] = frozenset()  # absolute paths that are never looked at
    caches: frozenset[str] | None = None  # absolute paths; None if caches are looked at too
    home: str | None = None  # its hidden files are settings, caches and credentials

    @classmethod
    def of_program(
        cls,
        root: str | os.PathLike[str],
        patterns: Sequence[str] | None,
        foreign: Iterable[str],
        variables: Mapping[str, str],
    ) -> "Scope":
        root = os.path.realpath(root)
        named = (variables[name] for name in _CACHE_VARIABLES if variables.get(name))
        caches = {os.path.realpath(os.path.join(root, path)) for path in named}
        caches |= SYSTEM
        home = os.path.realpath(os.path.expanduser("~"))
        cleaned = patterns and [_cleaned(pattern) for pattern in patterns]
        return cls(root, cleaned, frozenset(foreign), frozenset(caches), home)

    def scan(self, enough: float = math.inf) -> Tree:
        """Parents come before their children. Links are not followed."""
        found: Tree = {}
        only_excludes = all(pattern.startswith("!") for pattern in self.patterns or ())
        queue = [("", only_excludes)]
        for directory, kept_by_default in queue:
            listed = children(os.path.join(self.root, directory))
            if directory and self._is_marked_cache(directory, listed):
                found.pop(directory, None)
                continue
            for child in listed:
                path = f"{directory}/{child.name}" if directory else child.name
                if self._is_left_out(path, child) or not (entry := _entry(child)):
                    continue
                kept = self._is_kept(path, kept_by_default)
                if kept:
                    found[path] = entry
                if entry.kind == "directory" and (kept or self._may_keep_some_of(path)):
                    queue.append((path, kept))
                if len(found) >= enough:
                    return found
        return found

    def covers(self, path: str) -> bool:
        """Whether an absolute path is the working directory's, kept or left out on purpose."""
        if self.root == "/":
            return not path.startswith(tuple(f"{each}/" for each in SYSTEM))
        return path.startswith(f"{self.root}/")

    def without_foreign(self, entries: Mapping[str, Entry | None]) -> dict[str, Entry | None]:
        """A volume may now be mounted where an earlier job wrote files."""
        volumes = tuple(f"{os.path.relpath(path, self.root)}/" for path in self.foreign)
        return {path: e for path, e in entries.items() if not f"{path}/".startswith(volumes)}

    def _is_left_out(self, path: str, child: os.DirEntry[str]) -> bool:
        if child.path in self.foreign:
            return True
        if self.caches is None or self._is_asked_for(path):
            return False
        is_setting = child.name.startswith(".") and os.path.dirname(child.path) == self.home
        return is_setting or child.name in _CACHE_NAMES or child.path in self.caches

    def _is_marked_cache(self, path: str, listed: list[os.DirEntry[str]]) -> bool:
        marked = self.caches is not None and any(c.name in _CACHE_MARKS for c in listed)
        return marked and not self._is_asked_for(path)

    def _is_asked_for(self, path: str) -> bool:
        named = (RESUME_DIR, *(self.patterns or ()))
        return any(f"{pattern}/".startswith(f"{path}/") for pattern in named)

    def _is_kept(self, path: str, by_default: bool) -> bool:
        if path.partition("/")[0] == RESUME_DIR:
            return True
        for pattern in reversed(self.patterns or ()):
            if path == pattern or fnmatch.fnmatchcase(path, pattern.removeprefix("!")):
                return not pattern.startswith("!")
        return by_default

    def _may_keep_some_of(self, directory: str) -> bool:
        for pattern in reversed(self.patterns or ()):
            if not pattern.startswith("!"):
                fixed, *wild = re.split(r"[*?\[]", pattern, maxsplit=1)
                if fixed.startswith(f"{directory}/") or (wild and directory.startswith(fixed)):
                    return True
            elif fnmatch.fnmatchcase(directory, pattern[1:]):
                break  # it overrides the patterns before it
        return False


def changed(before: Mapping[str, Entry], now: Mapping[str, Entry]) -> Tree:
    return {path: entry for path, entry in now.items() if before.get(path) != entry}


def only_files(entries: Mapping[str, Entry | None]) -> Tree:
    return {path: entry for path, entry in entries.items() if entry and entry.kind == "file"}


def of_program(entries: Mapping[str, Entry | None]) -> Tree:
    """The files that the program itself has written, and so not its adapter."""
    files = only_files(entries).items()
    return {path: entry for path, entry in files if RESUME_DIR not in path.split("/")}


def parents(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


def summarize(entries: Mapping[str, Entry]) -> Files | None:
    if not (files := of_program(entries)):
        return None
    largest = heapq.nsmallest(MAX_PATHS_NAMED, files, key=lambda path: (-files[path].size, path))
    size = sum(entry.size for entry in files.values())
    return Files(count=len(files), size=size, paths=sorted(map(printable, largest)))


def describe(entries: Mapping[str, Entry | None]) -> str:
    """What an attempt finds: "3 files, the newest out/last.ckpt"."""
    if not (files := of_program(entries)):
        return ""
    newest = printable(max(files, key=lambda path: files[path].mtime_ns))
    return f"{len(files)} files, the newest {newest}" if len(files) > 1 else newest


def printable(path: str) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


def _cleaned(pattern: str) -> str:
    """`*` crosses slashes here, so `**/` says no more than it does."""
    mark = "!" if pattern.startswith("!") else ""
    path = os.path.normpath(pattern.removeprefix("!"))
    return mark + ("*" if path == "." else path.replace("**/*", "*"))


def children(directory: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(directory) as listed:
            return list(listed)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []  # the program has just removed it, or cannot read it any more than we can


def refresh(root: str, enough: float = math.inf) -> None:
    """Renews what this pod's mount has cached of a tree that others write, from the top down."""
    mounts.reveal(root)
    directories = [root]
    for directory in directories:
        for child in children(directory):
            if (enough := enough - 1) < 0:
                return
            mounts.look_up(child.path)
            if child.is_dir(follow_symlinks=False):
                directories.append(child.path)


def _entry(child: os.DirEntry[str]) -> Entry | None:
    try:
        if child.is_symlink():
            return Entry("link", target=os.readlink(child))
        if child.is_dir():
            return DIRECTORY
        return Entry.of_file(child.stat()) if child.is_file() else None
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None
