"""Plain loops in forked ranks: outside a job, and through a fault at each kind of place."""

import json
import os
import pathlib
import subprocess
import sys

import pytest

PROGRAMS = pathlib.Path(__file__).with_name("programs")
VARIABLES = {
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "PYTHONPATH": str(PROGRAMS.parents[1] / "rescue" / "programs"),
    "PYTHONWARNINGS": "ignore",
}

# The first step that each later attempt trains.
RESCUED = {
    "in forward": [3],
    "rank 0 in forward": [8],
    "before backward": [7],
    "before the update": [8],
    "after the update": [8],
    "after the update of a saved step": [9],
    "after the last update": [None],
    "in an epoch's first step": [7],
    "frozen": [11],
    "raising": [7],
    "of three ranks": [8],
    "with accumulation": [7],
    "with loader workers": [10],
    "with an average": [8],
    "with a collective": [8],
    "between two epochs": [7],
    "after an inner break": [11],
    "with a late sum": [7],
    "twice": [3, 8],
    "again": [7, 5],
}
REFUSED = {
    "before a collective": "as a completed step left them",
    "within a late sum": "only rank 1 knew its state.total",
    "with an early average": "has changed a named module",
    "with much state of its own": "with state.hoard, it is over 1 MiB",
}


def run(program, *arguments):
    command = [sys.executable, PROGRAMS / program, *arguments]
    done = subprocess.run(command, env=os.environ | VARIABLES, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout


@pytest.mark.parametrize("subject", ["exactness", "sharding", "saving", "restarting"])
def test_outside_a_job(subject, tmp_path):
    run("alone.py", tmp_path, subject)


@pytest.mark.timeout(600)
def test_no_fault_changes_a_bit(tmp_path):
    results = json.loads(run("with_faults.py", tmp_path).splitlines()[-1])
    for name, result in results.items():
        assert result["result"] == result["expected"]["result"] != [], (name, result)
        assert not result["left"], name
        if name in REFUSED:
            assert REFUSED[name] in str(result["outcomes"] + result["problems"]), (name, result)
        else:
            assert not result["problems"], name
    starts = {name: result["starts"] for name, result in results.items()}
    assert starts == RESCUED | {name: [5] for name in REFUSED}
