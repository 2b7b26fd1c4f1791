"""The release, taken from the repository's history and run with today's libraries."""

import os
import subprocess
import sys
import tomllib

import pytest

from tests.e2e.cluster import ROOT

COMMIT = "bf5c0ac590783fd1004cec8b6eb600d3c069f3de"
# Ahead of the working tree, which is installed under the same package names.
SCRIPT = """#!{python}
import pkgutil, sys
sys.path[:0] = {sources!r}
sys.exit(pkgutil.resolve_name({entry_point!r})())
"""


class Release:
    def __init__(self, root):
        _extract(root)
        self.crds, self.bin = root / "crds", root / "bin"
        self.path = f"{self.bin}{os.pathsep}{os.environ['PATH']}"
        project = tomllib.loads((root / "pyproject.toml").read_text())
        packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
        sources = [str((root / package).parent) for package in packages]
        self.bin.mkdir()
        for name, entry_point in project["project"]["scripts"].items():
            text = SCRIPT.format(python=sys.executable, sources=sources, entry_point=entry_point)
            (self.bin / name).write_text(text)
            (self.bin / name).chmod(0o755)


def _extract(directory):
    archive = subprocess.run(["git", "archive", COMMIT], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.fail(
            f"these tests need the release, commit {COMMIT[:7]}, from the repository's history."
            " Run them in a full clone, or after `git fetch --unshallow`."
            f" Git said: {archive.stderr.decode().strip()}",
            pytrace=False,
        )
    subprocess.run(["tar", "--extract"], input=archive.stdout, cwd=directory, check=True)
