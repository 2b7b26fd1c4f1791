"""`trainshed run`: the job behaves as on a cluster."""

import os
import pathlib
import re
import tempfile

import pytest
import yaml

from tests.e2e.cluster import ROOT, wait_until
from tests.support.local_runs import SPAWNER, manifest, run

__all__ = ["run"]

LOOPBACK = ("0100007F:", "0000000000000000FFFF00000100007F:", "00000000000000000000000001000000:")
NOBODY = 65534

COUNTER = """
    import pathlib, tempfile, trainshed

    def main():
        runs = 1
        if checkpoint := trainshed.get_checkpoint():
            with checkpoint.as_directory() as directory:
                runs += int(pathlib.Path(directory, "runs").read_text())
        with tempfile.TemporaryDirectory() as directory:
            pathlib.Path(directory, "runs").write_text(str(runs))
            trainshed.report({"runs": runs}, trainshed.Checkpoint.from_directory(directory))
"""


def test_a_spent_budget_ends_on_the_root_cause(run):
    code = """
        import sys, trainshed

        def main():
            print("to stdout")
            print("to stderr", file=sys.stderr)
            trainshed.barrier()
            if trainshed.get_context().get_world_rank() == 1:
                raise ValueError("bad batch")
            trainshed.barrier()
    """
    failed = run(manifest(code, runConfig={"failureConfig": {"maxFailures": 1}})).expect(1)
    for line in ("[rank 0] to stdout\n", "[rank 1] to stdout\n", "[rank 1] to stderr\n"):
        assert failed.out.count(line) == 2
    assert "trainshed: " not in failed.out
    states = re.findall(r"^trainshed: ([A-Z]\w+): ", failed.err, re.MULTILINE)
    assert states == ["Scheduling", "Running", "Restarting", "Scheduling", "Running", "Errored"]
    ending = failed.err.partition("trainshed: Errored: ")[2]
    assert re.match(r"Rank 1 .* raised ValueError: bad batch \(maxFailures is 1\)\nTraceb", ending)
    assert ending.endswith('raise ValueError("bad batch")\nValueError: bad batch\n')


def test_a_hang_is_found(run):
    code = """
        import time, trainshed

        def main():
            trainshed.report({"step": 1})
            time.sleep(600)
    """
    job = manifest(code, runConfig={"failureConfig": {"hangTimeoutS": 3}})
    assert run(job, "-o", "json").expect(1).status["lastFailure"]["reason"] == "Hang"


def test_the_deadline_holds(run):
    done = run(manifest(SPAWNER, activeDeadlineSeconds=2), "-o", "yaml").expect(1)
    assert yaml.safe_load(done.out)["status"]["reason"] == "DeadlineExceeded"


def test_a_named_run_resumes_from_the_directory_that_stands_for_its_claim(run, tmp_path):
    job = manifest(COUNTER, runConfig={"name": "exp", "storagePath": "pvc://claim/runs"})
    first = run(job).expect(0)
    assert f"pvc://claim/runs is {tmp_path}/.trainshed/claim/runs here" in first.err
    assert "metrics: runs=1" in first.err
    assert "metrics: runs=2" in run(job).expect(0).err
    assert (tmp_path / ".trainshed/.gitignore").read_text() == "*\n"
    assert "metrics: runs=1" in run(job, "--volumes", "elsewhere").expect(0).err


def test_two_runs_at_once_share_nothing(run):
    both = [run(manifest(SPAWNER)) for _ in range(2)]
    for running in both:
        running.get("rank-1")
    ports = [set(running.listeners()) for running in both]
    assert [len(each) for each in ports] == [2, 2]
    assert not ports[0] & ports[1]
    both[0].process.terminate()
    both[0].expect(143)
    both[1].put("finish")
    assert both[1].expect(0).out.count("started") == 2


def test_each_pod_gets_gpus_of_its_own(run):
    code = """
        import os

        def main():
            print(os.environ["CUDA_VISIBLE_DEVICES"] or "none")
    """
    job = manifest(code, scalingConfig={"useGpu": True, "resourcesPerWorker": {"GPU": 2}})
    five, three = (
        {"CUDA_VISIBLE_DEVICES": names, "TRAINSHED_GPU_CHECK": "0"}
        for names in ("7,6,5,4,3", "0,1,2")
    )
    lines = run(job, env=five).expect(0).out.splitlines()
    assert sorted(lines) == ["[rank 0] 7,6", "[rank 1] 5,4"]
    assert "needs 4 GPUs, and CUDA_VISIBLE_DEVICES shows 3" in run(job, env=three).expect(5).err
    assert run(job, "--no-gpu", "--workers=1", env=three).expect(0).out == "[rank 0] none\n"


def test_it_needs_no_root_and_no_namespaces(run):
    code = """
        import os, helpers

        def main():
            names = ("user", "pid", "mnt", "net")
            helpers.put("seen", [os.getuid(), *(os.readlink(f"/proc/self/ns/{n}") for n in names)])
    """
    # The right to read, since the checkout's Python may lie in root's home.
    wrapper = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    wrapper += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search", "--no-new-privs"]
    with tempfile.TemporaryDirectory() as name:
        directory = pathlib.Path(name)
        directory.chmod(0o777)
        job = manifest(code, workers=1, runConfig={"storagePath": "pvc://claim"})
        uid, *spaces = run(job, directory=directory, wrapper=wrapper).expect(0).get("seen")
        assert uid == NOBODY
        assert spaces == [os.readlink(f"/proc/self/ns/{n}") for n in ("user", "pid", "mnt", "net")]
        refused = run(job, "--volumes=/usr/volumes", directory=directory, wrapper=wrapper)
        assert "choose another place with --volumes" in refused.expect(5).err


@pytest.mark.parametrize("example", ["digits", "torchrun"])
def test_a_torch_example_learns_and_listens_on_loopback_alone(run, example):
    running, listeners = run(ROOT / "examples" / example / "trainjob.yaml"), set()

    def has_ended():
        listeners.update(running.listeners())
        return running.process.poll() is not None

    wait_until(has_ended, lambda: running.err, timeout=280)
    assert float(re.search(r"test accuracy ([\d.]+)", running.expect(0).out)[1]) > 0.9
    assert len(listeners) >= 3, "two agents and torch's store"
    assert all(address.startswith(LOOPBACK) for address in listeners), listeners


def test_the_file_may_follow_f_as_for_kubectl(run):
    hello = ROOT / "examples/hello/trainjob.yaml"
    assert "resumed after epoch 5" in run("-f", hello).expect(0).out
    assert "name one file" in run(hello, "-f", hello).expect(2).err


@pytest.mark.parametrize("words", [["train.py"], ["--workers=2", "--", "python", "train.py"]])
def test_a_script_needs_no_manifest_and_runs_in_the_working_directory(run, tmp_path, words):
    code = "import os, sys; open('rank-' + os.environ['RANK'], 'w').write(repr(sys.argv[1:]))"
    (tmp_path / "train.py").write_text(code)
    run(*words, "--lr", "a b").expect(0)
    written = [path.read_text() for path in tmp_path.glob("rank-*")]
    assert written == ["['--lr', 'a b']"] * (2 if "--workers=2" in words else 1)


@pytest.mark.parametrize(
    "flags",
    [[], ["--storage", "default"], ["--storage", "pvc://claim"], ["--keep", "out"]],
    ids=str,
)
def test_what_a_job_with_files_writes_outlives_it(run, tmp_path, flags):
    code = """
        import os

        def main():
            os.makedirs("out", exist_ok=True)
            open("out/rank-" + os.environ["RANK"], "w").write("weights")
    """
    done = run(manifest(code), *flags).expect(0)
    kept = pathlib.Path(re.search("^trainshed: files: (.*)", done.err, re.MULTILINE)[1])
    assert kept.is_relative_to(tmp_path / ".trainshed")
    written = {path.name: path.read_text() for path in (kept / "out").iterdir()}
    assert written == {"rank-0": "weights", "rank-1": "weights"}


@pytest.mark.parametrize("storage", ["default", "none"])
def test_a_scripts_files_stay_where_it_wrote_them_whatever_the_storage(run, tmp_path, storage):
    (tmp_path / "train.py").write_text("open('model', 'w').write('weights')")
    done = run("--storage", storage, "-o", "json", "train.py").expect(0)
    assert (tmp_path / "model").read_text() == "weights"
    assert not done.status.keys() & {"unsavedFiles", "lostFiles", "workDirPath"}


def test_a_program_that_starts_its_own_processes_runs_once_for_all_workers(run, tmp_path):
    (tmp_path / "train.py").write_text("import os; print(os.environ['NPROC_PER_NODE'])")
    assert run("--launch=per-pod", "-w3", "train.py").expect(0).out == "[ranks 0-2] 3\n"
