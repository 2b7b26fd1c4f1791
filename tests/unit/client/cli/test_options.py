import subprocess
import sys

import pytest
import typer

from trainshed_client.cli import options


def test_durations():
    assert [*map(options.seconds, ("90", "1h30m", "1.5s", "500ms"))] == [90, 5400, 1.5, 0.5]
    with pytest.raises(typer.BadParameter):
        options.seconds("soon")


def test_help_imports_nothing_heavy():
    program = "from trainshed_client.cli.main import main; main()"
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-c", program, "--help"],
        capture_output=True,
        text=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "submit" in done.stdout
    assert "typer" in imported
    assert not imported & {"kubernetes", "pydantic", "rich", "urllib3", "yaml"}
