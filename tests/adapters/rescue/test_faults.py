"""Both frameworks through a fault at each kind of place: see programs/common.py for the cases."""

import json
import os
import pathlib
import subprocess
import sys

import pytest

PROGRAMS = pathlib.Path(__file__).with_name("programs")
ROOT = pathlib.Path(__file__).parents[3]

# The first step that each later attempt trains.
RESCUED = {
    "in forward": [3],
    "rank 0 in forward": [8],
    "before the update": [8],
    "in a hook": [8],
    "in the hook of a logged step": [10],
    "in the hook of a saved step": [9],
    "in the hook of an epoch's last step": [7],
    "in the hook of the last step": [None],
    "in an evaluation": [11],
    "in a save": [9],
    "in an epoch's first step": [7],
    "frozen": [10],
    "frozen in an evaluation": [6],
    "raising": [7],
    "with accumulation": [3],
    "with loader workers": [9],
    "with a hook that draws": [8],
    "with a hook that changes weights": [8],
    "with a backward pass in a hook": [9],
    "of three ranks": [8],
    "twice": [3, 8],
    "again": [7, 5],
}
REFUSED = {
    "with a hook that does both": "random state at the end of that step is not known",
    "with a forward pass that changes weights": "weights as a completed step left them",
    "not finite": "not finite",
    "with its keeper": "so is the rank that kept its random state",
}
FEW = ("rank 0 in forward", "in the hook of a saved step", "in an evaluation")


def run(framework, directory, *cases, libraries=None):
    variables = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": "1"}
    if libraries:
        variables["PYTHONPATH"] = str(ROOT / f".venv-{libraries}")
    command = [sys.executable, PROGRAMS / f"with_{framework}.py", directory, *cases]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout.splitlines()[-1])
    for name, result in results.items():
        expected = result["expected"]
        assert expected["result"], expected
        assert not result["problems"] + result["left"], (name, result)
        assert (result["result"], result["files"]) == (expected["result"], expected["files"]), name
    return results


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("framework", ["transformers", "lightning"])
def test_no_fault_changes_a_bit_or_a_checkpoint(framework, tmp_path):
    results = run(framework, tmp_path)
    expected = RESCUED | {name: [5] for name in REFUSED}
    expected |= {"with a saved average": [8]} if framework == "lightning" else {}
    assert {name: result["starts"] for name, result in results.items()} == expected
    for name, why in REFUSED.items():
        [[outcome]] = results[name]["outcomes"]
        assert why in outcome, name


@pytest.mark.timeout(600)
@pytest.mark.parametrize("framework", ["transformers", "lightning"])
def test_the_oldest_release_is_rescued_too(framework, tmp_path):
    results = run(framework, tmp_path, *FEW, libraries=f"{framework}-old")
    assert [results[name]["starts"] for name in FEW] == [RESCUED[name] for name in FEW]
