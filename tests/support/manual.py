"""The manual's pages, and the code that they show."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]

_BLOCK = re.compile(
    r"(?P<excuse>^<!-- Not run by the manual's test: \S.*? -->\n+)?"
    r"^```(?P<language>\w*)\n(?P<text>(?s:.*?))^```$",
    re.MULTILINE,
)


class Block(NamedTuple):
    page: Path
    line: int
    language: str
    text: str
    excused: bool

    def __str__(self):
        return f"{self.page.name}:{self.line}"

    @property
    def file_name(self):
        found = re.match(r"# ([\w/-]+\.(?:yaml|py))\b", self.text)
        return found and found[1]


def blocks(page):
    text = page.read_text()
    return [
        Block(
            page,
            text.count("\n", 0, found.start("text")),
            found["language"],
            found["text"],
            bool(found["excuse"]),
        )
        for found in _BLOCK.finditer(text)
    ]


def all_blocks(language):
    return [block for page in PAGES for block in blocks(page) if block.language == language]


def prose(page):
    return _BLOCK.sub("", page.read_text())
