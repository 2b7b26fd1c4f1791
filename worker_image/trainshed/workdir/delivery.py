"""Writes the job's code and `files` into the working directory. The program's changes stand."""

import contextlib
import functools
import os
import pathlib
import secrets
import shutil
import stat
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Protocol

from trainshed import errors
from trainshed.code import snapshot
from trainshed.code.snapshot import Entry
from trainshed.workdir import tree


class Code(Protocol):
    entries: dict[str, Entry]  # they have passed `snapshot.check`

    def contents(self, paths: Collection[str]) -> Iterator[tuple[str, Iterator[bytes]]]: ...


class Delivery:
    """The `files` lie over the code, which is added once the pod has fetched it."""

    def __init__(self, files: Mapping[str, str]) -> None:
        self._texts = files
        self._code: Code | None = None

    def add(self, code: Code) -> None:
        self._code = code
        try:
            snapshot.check(self.entries)
        except ValueError as error:
            raise errors.PermanentError("InvalidFiles", f"cannot write `files`: {error}") from None

    @property
    def entries(self) -> dict[str, Entry]:
        own = self._files.items()
        files = {p: Entry("file", digest=snapshot.digest_of([content])) for p, content in own}
        return (self._code.entries if self._code else {}) | files

    def digests(self) -> dict[str, str]:
        entries = self.entries.items()
        return {path: _digest(entry) for path, entry in entries if entry.kind != "directory"}

    def write_missing(self, root: pathlib.Path, check_cancelled: Callable[[], None]) -> None:
        entries = self.entries
        # Where the program has put a link in the place of a directory, nothing goes through it.
        links = {p for p in self._code_directories() if os.path.islink(f"{root}/{p}")}
        missing = {
            path: entry
            for path, entry in entries.items()
            if not (os.path.lexists(f"{root}/{path}") or links.intersection(tree.parents(path)))
        }
        self._write(root, missing, check_cancelled)

    def update(
        self, root: pathlib.Path, before: Mapping[str, str], check_cancelled: Callable[[], None]
    ) -> None:
        """Replace the files whose `digests` were `before`. What no job has named is not touched."""
        entries, now = self.entries, self.digests()
        for path in before.keys() - now.keys():
            if _is_inside(root, path) and _digest_at(f"{root}/{path}") == before[path]:
                (root / path).unlink(missing_ok=True)
        changed = {path: entries[path] for path in now if before.get(path) != now[path]}
        above = {parent for path in changed for parent in tree.parents(path)}
        for directory in sorted(above & self._code_directories()):
            if os.path.islink(root / directory):
                (root / directory).unlink()
        stale = {p: e for p, e in changed.items() if _digest_at(f"{root}/{p}") != now[p]}
        self._write(root, stale, check_cancelled)
        for path in now.keys() - stale.keys():
            _set_mode(root, path, entries[path].mode)
        self.write_missing(root, check_cancelled)

    @functools.cached_property
    def _files(self) -> dict[str, bytes]:
        for name in self._texts:
            path = pathlib.PurePosixPath(name)
            if path.is_absolute() or ".." in path.parts or not path.parts or "\0" in name:
                raise _bad_file(name, "it must be a relative path with no '..' in it")
        texts = self._texts.items()
        return {os.path.normpath(name): text.encode(errors="replace") for name, text in texts}

    def _code_directories(self) -> set[str]:
        paths = self._code.entries if self._code else ()
        return {parent for path in paths for parent in tree.parents(path)}

    def _write(
        self, root: pathlib.Path, entries: Mapping[str, Entry], check_cancelled: Callable[[], None]
    ) -> None:
        made: set[str] = set()
        for path, parts in self._contents(entries):
            check_cancelled()
            entry, target = entries[path], f"{root}/{path}"
            if self._files.get(path, b"").startswith(b"#!"):
                entry = entry._replace(mode=0o755)
            try:
                directory = target if entry.kind == "directory" else os.path.dirname(target)
                if directory not in made:
                    os.makedirs(directory, exist_ok=True)
                    made.add(directory)
                if entry.kind != "directory":
                    _replace(target, entry, parts)
            except (FileExistsError, IsADirectoryError, NotADirectoryError):
                raise _bad_file(path, "one path cannot be both a file and a directory") from None

    def _contents(self, entries: Mapping[str, Entry]) -> Iterator[tuple[str, Iterable[bytes]]]:
        of_code = {p for p, e in entries.items() if e.kind == "file" and p not in self._files}
        if self._code and of_code:
            yield from self._code.contents(of_code)
        for path in entries:
            if path not in of_code:
                yield path, [self._files.get(path, b"")]


def _replace(path: str, entry: Entry, parts: Iterable[bytes]) -> None:
    """By a rename, since other pods may be reading or writing the same file."""
    partial = f"{os.path.dirname(path)}/.trainshed-{secrets.token_hex(16)}"
    try:
        if entry.kind == "link":
            os.symlink(entry.target, partial)
        else:
            with open(partial, "wb") as file:
                file.writelines(parts)
            if entry.mode is not None:
                os.chmod(partial, entry.mode)
        if os.path.isdir(path) and not os.path.islink(path) and _holds_no_file(path):
            shutil.rmtree(path)  # what is left of a directory of earlier code
        os.replace(partial, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(partial)
        raise


def _holds_no_file(directory: str) -> bool:
    return not any(names for top, _, names in os.walk(directory) if "__pycache__" not in top)


def _set_mode(root: pathlib.Path, path: str, mode: int | None) -> None:
    if mode is None:
        return
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        found = os.lstat(f"{root}/{path}").st_mode
        if stat.S_ISREG(found) and stat.S_IMODE(found) != mode and _is_inside(root, path):
            os.chmod(root / path, mode)


def _is_inside(root: pathlib.Path, path: str) -> bool:
    is_plain = {"", ".", ".."}.isdisjoint(path.split("/"))
    return is_plain and not any(os.path.islink(root / parent) for parent in tree.parents(path))


def _digest(entry: Entry) -> str:
    return f"link {entry.target}" if entry.kind == "link" else entry.digest


def _digest_at(path: str) -> str | None:
    if os.path.islink(path):
        return _digest(Entry("link", target=os.readlink(path)))
    if not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        return snapshot.digest_of(iter(lambda: file.read(snapshot.CHUNK_BYTES), b""))


def _bad_file(name: str, why: str) -> errors.PermanentError:
    return errors.PermanentError("InvalidFiles", f"cannot write {name!r}: {why}")
