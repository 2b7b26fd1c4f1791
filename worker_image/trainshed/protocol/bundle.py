"""The agent as a zipapp: the form in which it reaches a pod."""

import io
import pathlib
import re
import zipfile

_PACKAGE = pathlib.Path(__file__).parent.parent
# Strings are matched so that nothing in them is taken for prose. `tokenize` would take a second.
_PROSE = re.compile(
    rb"""(?<![^\n])(?P<indent>\ *)"{3}(?P<docstring>(?:[^"]|"(?!""))*)"{3}(?=\n)
    | "{3}.*?"{3} | '{3}.*?'{3} | "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])*'
    | (?P<comment>\#[^\n]*)""",
    re.VERBOSE | re.DOTALL,
)


def build() -> bytes:
    """Archive every module of this package. The same sources always give the same bytes."""
    sources = {
        path.relative_to(_PACKAGE.parent).as_posix(): path for path in _PACKAGE.rglob("*.py")
    }
    sources["__main__.py"] = _PACKAGE / "agent" / "boot.py"
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, path in sorted(sources.items()):
            # A bare ZipInfo carries a fixed date, and no owner or mode of the file.
            source = _PROSE.sub(_blank, path.read_bytes())
            archive.writestr(zipfile.ZipInfo(name), source, zipfile.ZIP_DEFLATED, 9)
    return buffer.getvalue()


def _blank(found: re.Match[bytes]) -> bytes:
    """Comments and docstrings would take room from the user's files. Lines keep their numbers."""
    if found["docstring"] is not None:
        return found["indent"] + b'""' + b"\n" * found["docstring"].count(b"\n")
    return b"" if found["comment"] else found[0]
