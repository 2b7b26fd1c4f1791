"""Timing a step changes nothing for the program."""

import json
import pathlib
import subprocess
import sys


def run(name):
    command = [sys.executable, pathlib.Path(__file__).with_name("timed_programs.py"), name]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True)
    told = json.loads(done.stdout.splitlines()[-1])
    assert not told["warnings"]
    return told["seen"]


def test_results_and_compilations_are_as_without_timing():
    seen = run("compare")
    assert seen["timed"] == seen["untimed"]
    assert seen["timed"]["compiles_a_step_with_waits"]["graphs"] > 1
    assert seen["wait_s"] > 0.01


def test_sends_are_both_counted_and_timed():
    assert run("transfers_around_the_compilers_import") == [4, 4]
