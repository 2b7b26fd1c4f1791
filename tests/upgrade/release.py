"""The release, taken from the repository's history and run with today's libraries."""

import os
import subprocess
import sysconfig
import tomllib
import venv

import pytest

from tests.e2e.cluster import ROOT

COMMIT = "bf5c0ac590783fd1004cec8b6eb600d3c069f3de"
SCRIPT = """#!{python}
import pkgutil, sys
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
        python = _environment(root / "venv", sources)
        self.bin.mkdir()
        for name, entry_point in project["project"]["scripts"].items():
            text = SCRIPT.format(python=python, entry_point=entry_point)
            (self.bin / name).write_text(text)
            (self.bin / name).chmod(0o755)


def _environment(directory, sources):
    """A Python with today's libraries, in which no child process finds the working tree."""
    venv.create(directory, symlinks=True)
    (site_packages,) = directory.glob("lib/python*/site-packages")
    (site_packages / "release.pth").write_text("\n".join([*sources, sysconfig.get_path("purelib")]))
    return directory / "bin/python"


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
