import signal
import subprocess
import sys
import tempfile

import pytest

from trainshed_operator.kube.leader import life_lock

HOLDER = """
import sys
from trainshed_operator.kube.leader import life_lock
with life_lock.held("pod/../a"):
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def _own_tmp(monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def test_only_death_is_proof_and_a_pause_is_not():
    assert not life_lock.is_dead("pod/../a")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER], **pipes) as holder:
        holder.stdout.readline()
        holder.send_signal(signal.SIGSTOP)
        dead_when_paused = life_lock.is_dead("pod/../a")
        holder.kill()
    assert not dead_when_paused
    assert life_lock.is_dead("pod/../a")


def test_a_clean_exit_leaves_no_file(tmp_path):
    with life_lock.held("a"):
        assert not life_lock.is_dead("a")
    assert not list(tmp_path.iterdir())


def test_it_does_without_a_place_for_the_file(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with life_lock.held("a"):
        assert not life_lock.is_dead("a")
