"""The agent as a zipapp: the form in which it reaches a pod."""

import io
import pathlib
import re
import zipfile

from trainshed.protocol.job import WORKER_FILE

_PACKAGE = pathlib.Path(__file__).parent.parent
# The agent's start and `trainshed stacks` import these from the archive itself.
_OUTER = re.compile(r"(\w+|(protocol|ipc|runtime)/\w+|agent/(__init__|paths|stacks))\.py")
# Strings are matched so that nothing in them is taken for prose. `tokenize` would take a second.
_PROSE = re.compile(
    rb"""(?<![^\n])(?P<indent>\ *)"{3}(?P<docstring>(?:[^"]|"(?!""))*)"{3}(?=\n)
    | "{3}.*?"{3} | '{3}.*?'{3} | "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])*'
    | (?<![^\n])(?P<depth>\ +) | (?P<comment>\#[^\n]*)""",
    re.VERBOSE | re.DOTALL,
)


def build() -> bytes:
    """Archive every module of this package. The same sources always give the same bytes."""
    outer = {"__main__.py": _code(_PACKAGE / "agent" / "boot.py")}
    inner: dict[str, bytes] = {}
    for path in _PACKAGE.rglob("*.py"):
        name = path.relative_to(_PACKAGE.parent)
        is_outer = _OUTER.fullmatch(path.relative_to(_PACKAGE).as_posix())
        (outer if is_outer else inner)[name.as_posix()] = _code(path)
    # Small files take a third less room when they are compressed as one.
    parts = (part for name in sorted(inner) for part in (name.encode(), inner[name]))
    outer[WORKER_FILE] = b"\0".join(parts)
    return _archive(outer)


def _archive(files: dict[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in sorted(files.items()):
            # A bare ZipInfo carries a fixed date, and no owner or mode of the file.
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 9)
    return buffer.getvalue()


def _code(path: pathlib.Path) -> bytes:
    return _PROSE.sub(_blank, path.read_bytes())


def _blank(found: re.Match[bytes]) -> bytes:
    """Prose and indentation would take room from the user's files. Lines keep their numbers."""
    indent = b"\t" * (len(found["indent"] or found["depth"] or b"") // 4)
    if found["docstring"] is not None:
        return indent + b'""' + b"\n" * found["docstring"].count(b"\n")
    return indent if found["comment"] or found["depth"] else found[0]
