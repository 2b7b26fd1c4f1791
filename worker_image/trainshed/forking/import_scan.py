"""Follows a program's imports through the user's own files."""

import dataclasses
import functools
import importlib.machinery
import os
from collections.abc import Iterable, Iterator, Sequence

from trainshed.forking import libraries, source

_MAX_FILES = 500
_NOT_THE_USERS = (*libraries.PACKAGES, "trainshed")


@dataclasses.dataclass(frozen=True)
class File:
    path: str
    source: source.Source


class ImportScan:
    """Give it the program's entry points in the order in which they run."""

    def __init__(self, directories: Sequence[str], *, path_may_change: bool) -> None:
        self.opening: set[str] = set()  # surely imported before the program does anything else
        self.obstacle = ""  # what ended the opening
        self.imports: set[str] = set()
        self.words: set[str] = set()
        self.variables_set: set[str] = set()
        self._directories = directories
        self._path_may_change = path_may_change
        self._entered: set[str] = set()
        self._scanned: set[str] = set()

    def add_main(self, file: File) -> None:
        self._enter(file, certain=True)
        self._scan(file)

    def add_module(self, name: str, *, as_main: bool = False) -> None:
        for file in self._files(f"{name}.__main__" if as_main else name, name if as_main else ""):
            self.add_main(file)

    def _enter(self, file: File, *, certain: bool) -> None:
        if file.path in self._entered:
            return
        self._entered.add(file.path)
        for step in file.source.steps:
            if self.obstacle:
                return
            if isinstance(step, source.Import):
                if certain and step.certain:
                    self.opening.add(step.module)
                for imported in self._files(step.module):
                    self._enter(imported, certain=certain and step.certain)
            elif not (step.changes_path_only and self._path_may_change):
                self.obstacle = f"{os.path.basename(file.path)} (line {step.line}) {step.what}"

    def _scan(self, first: File) -> None:
        pending = [first]
        for file in pending:
            if file.path not in self._scanned and len(self._scanned) < _MAX_FILES:
                self._scanned.add(file.path)
                self.words |= file.source.words
                self.variables_set |= file.source.variables_set
                for name in file.source.imports - self.imports:
                    self.imports.add(name)
                    pending += self._files(name)

    def _files(self, module: str, main: str = "") -> Iterator[File]:
        """The user's files that importing `module` runs, packages first."""
        parts = module.split(".")
        if parts[0] in _NOT_THE_USERS:
            return
        directories = self._directories
        for depth, part in enumerate(parts):
            places = [os.path.join(directory, part) for directory in directories]
            directories = [place for place in places if os.path.isdir(place)]
            package, name = ".".join(parts[:depth]), ".".join(parts[: depth + 1])
            is_main = bool(main) and name in (main, module)
            for place in places:
                if file := read_file(os.path.join(place, "__init__.py"), name, is_main=False):
                    directories = [place]
                elif file := read_file(f"{place}.py", package, is_main=is_main):
                    directories = []
                if file:
                    yield file
                    break


def read_file(path: str, package: str, *, is_main: bool) -> File | None:
    try:
        if not os.path.isfile(path):
            return None
        found = os.stat(path)
        return _read(path, package, is_main, (found.st_mtime_ns, found.st_size))
    except OSError:
        return None


@functools.lru_cache(maxsize=2 * _MAX_FILES)
def _read(path: str, package: str, is_main: bool, _version: object) -> File:
    with open(path, "rb") as file:
        return File(path, source.read(file.read(), package, is_main))


def shadowing(names: Iterable[str], directories: Iterable[str]) -> str | None:
    """A file in `directories` that would be imported under one of these top-level names."""
    wanted = set(names)
    for directory in directories:
        try:
            entries = os.listdir(directory or ".")
        except OSError:
            continue
        for name in wanted.intersection(entry.partition(".")[0] for entry in entries):
            spec = importlib.machinery.PathFinder.find_spec(name, [directory])
            if spec and spec.origin:
                return spec.origin
    return None
