"""Turns a directory into a job's `spec.files`."""

import codecs
import collections
import dataclasses
import gzip
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from trainshed.protocol.job import RESUME_DIR
from trainshed_client.argv import MANIFEST_SUFFIXES
from trainshed_client.credentials import files as credential_files
from trainshed_client.credentials.detection import ALLOW_MARK
from trainshed_client.errors import ManifestError
from trainshed_client.packing import ignoring, needs
from trainshed_client.text import amount
from trainshed_operator.api import limits

__all__ = ["Packed", "pack"]

_NEVER_WANTED = (
    *(".git", ".hg", ".svn", ".DS_Store", "__pycache__", ".ipynb_checkpoints"),
    *(".mypy_cache", ".pytest_cache", ".ruff_cache", RESUME_DIR),
)
_SNIFF_BYTES = 8192
_MOST_NAMED = 10
_OUR_VERSION = re.compile(r"""apiVersion["']?: *["']?trainshed\.dev/""")
_FILES_FIELD = re.compile(r'(?m)^ +files:|"files":')

_BINARY = "spec.files holds only UTF-8 text, so put such files in the image or on a volume"
_PASS_IT = "whoever can read the job can read its files, so pass credentials with -e or --secret"
_CREDENTIALS = f"such names are for credentials, and {_PASS_IT}"
_ENVIRONMENT = "the job uses its image's packages, not a virtual environment"
_JOB = "a TrainJob's manifest holds files of its own"
_LINK = "links are not followed"
_SPECIAL = "only plain files with UTF-8 names are packed"


@dataclasses.dataclass(frozen=True)
class Packed:
    files: dict[str, str]
    left_out: list[str]  # sentences for the user. What git ignores goes without saying.


def pack(directory: Path, program: str = "") -> Packed:
    """`program` is the command, and whatever else may name the files that the job needs."""
    root = directory.resolve()
    if not root.is_dir():
        raise ManifestError(f"cannot pack {directory}: it is not a directory")
    files: dict[str, str] = {}
    sizes: dict[str, int] = {}
    withheld: dict[str, str] = {}  # what each holds
    left_out = collections.defaultdict(list)
    room = limits.MAX_FILES_BYTES
    try:
        own = ignoring.Rules().plus(root / ignoring.OWN_FILE, root)
        for path, reason in _walk(root, ignoring.inherited(root), ignoring.tracked(root), own):
            name = path.relative_to(root).as_posix()
            text, reason = (None, reason) if reason else _read(path, room)
            if reason:
                left_out[reason].append(name)
                continue
            if text is not None and (held := credential_files.by_content(path, text)):
                withheld[name] = held
                continue
            sizes[name] = path.stat().st_size
            room -= sizes[name]
            if text is not None:
                files[name] = text
    except OSError as error:
        raise ManifestError(
            f"cannot pack {error.filename}: {error.strerror}. To leave it out, list it in"
            f" {directory / ignoring.OWN_FILE}"
        ) from None
    if excess := _excess(files, sizes):
        raise ManifestError(
            f"the files in {directory} {excess}. {_bulk(sizes)}. List what the job does not need"
            f" in {directory / ignoring.OWN_FILE}, with the patterns of a .gitignore, and"
            f" {limits.USE_A_VOLUME}"
        )
    if withheld:
        _refuse_if_needed(withheld, needs.reachable(program, files | dict.fromkeys(withheld, "")))
    sentences = [f"Left out {_listed(names)}: {reason}." for reason, names in left_out.items()]
    return Packed(files, [*sentences, *_why_withheld(withheld)])


def _refuse_if_needed(withheld: dict[str, str], needed: set[str]) -> None:
    """Without such a file the job would fail or, worse, train with other settings."""
    if faults := [f"{_shown(n)} holds {held}" for n, held in withheld.items() if n in needed]:
        raise ManifestError(
            f"{', and '.join(faults[:_MOST_NAMED])}. The program needs the file, and whoever can"
            " read the job could read it: take the value from a variable, and give that with"
            f" -e NAME. If it is no secret, end its line with the comment `{ALLOW_MARK}`"
        )


def _why_withheld(withheld: dict[str, str]) -> list[str]:
    described = [f"{_shown(name)} ({held})" for name, held in withheld.items()]
    return [f"Left out {_listed(described)}: {_PASS_IT}."] if described else []


def _walk(
    directory: Path, rules: ignoring.Rules | None, tracked: set[Path], own: ignoring.Rules
) -> Iterator[tuple[Path, str | None]]:
    """Each path that git would see, and why it is left out. No `rules`: an ignored directory."""
    rules = rules and rules.within(directory)
    for entry in sorted(os.scandir(directory), key=lambda entry: entry.name):
        path, is_directory = Path(entry.path), entry.is_dir(follow_symlinks=False)
        ignored = rules is None or rules.ignore(path, is_directory)
        if entry.name in _NEVER_WANTED or (ignored and path not in tracked):
            continue
        if own.ignore(path, is_directory):
            continue
        if entry.is_symlink():
            yield path, _LINK
        elif not (is_directory or entry.is_file()) or _is_undecodable(entry.name):
            yield path, _SPECIAL
        elif credential_files.by_name(path, is_directory):
            yield path, _CREDENTIALS
        elif not is_directory:
            yield path, None
        elif (path / "pyvenv.cfg").exists() or (path / "conda-meta").is_dir():
            yield path, _ENVIRONMENT
        else:
            yield from _walk(path, None if ignored else rules, tracked, own)


def _read(path: Path, room: int) -> tuple[str | None, str | None]:
    """The exact text, or why there is none. Past the limit, only a file's start is read."""
    whole = room >= 0 and path.stat().st_size <= limits.MAX_FILES_BYTES
    with path.open("rb") as file:
        data = file.read(-1 if whole else _SNIFF_BYTES)
    try:
        text = codecs.getincrementaldecoder("utf-8")().decode(data, final=whole)
    except UnicodeDecodeError:
        return None, _BINARY
    if "\0" in text:
        return None, _BINARY
    if path.suffix in MANIFEST_SUFFIXES and _OUR_VERSION.search(text) and _FILES_FIELD.search(text):
        return None, _JOB
    return text if whole else None, None


def _is_undecodable(name: str) -> bool:
    return any("\ud800" <= character <= "\udfff" for character in name)


def _excess(files: dict[str, str], sizes: dict[str, int]) -> str | None:
    if (size := sum(sizes.values())) > limits.MAX_FILES_BYTES:
        return f"take {amount(size)}, and the limit is {amount(limits.MAX_FILES_BYTES)}"
    if len(sizes) > limits.MAX_FILES:
        return f"number {len(sizes)}, and the limit is {limits.MAX_FILES}"
    as_json = json.dumps(files, ensure_ascii=False, separators=(",", ":")).encode()
    compressed = gzip.compress(json.dumps(files).encode())
    for form, size, limit in (
        ("as JSON", len(as_json), limits.MAX_SPEC_BYTES),
        ("compressed", len(compressed), limits.MAX_COMPRESSED_BYTES),
    ):
        if size > limit:
            return f"take {amount(size)} {form}, and the limit is {amount(limit)}"
    return None


def _bulk(sizes: dict[str, int]) -> str:
    """The largest files, and a directory whose many small ones weigh as much."""
    largest = sorted(sizes, key=lambda name: -sizes[name])[:5]
    text = "The largest: " + ", ".join(f"{_shown(n)} ({amount(sizes[n])})" for n in largest)
    folders = collections.defaultdict(list)
    for name in sorted(sizes.keys() - largest):
        if "/" in name:
            folders[name.partition("/")[0]].append(sizes[name])
    for folder, held in folders.items():
        if sum(held) > limits.MAX_FILES_BYTES / 2 or len(held) > limits.MAX_FILES / 2:
            text += f"; {len(held)} more in {_shown(folder)}/ ({amount(sum(held))})"
    return text


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(map(_shown, names[:_MOST_NAMED])) + more


def _shown(name: str) -> str:
    return name if name.isprintable() else ascii(name)
