"""`submit` of a command does not start a job whose files would be lost."""

import pytest

from tests.cli.executable import Background, complaint, trainshed
from tests.e2e.cluster import BARE_IMAGE, Job
from trainshed_client import Client, NoStorageError

PROGRAM = ("python3", "-c", "open('model', 'w').write('ab')")
WRITES = ("--no-pack", "--image", BARE_IMAGE, "--cpu", "10m", "--", *PROGRAM)


@pytest.mark.parametrize("flags", [[], ["--detach"], ["-o", "yaml"]], ids=str)
def test_with_no_storage_it_refuses_before_any_pod(jobs, flags):
    said = complaint("submit", "-n", jobs.name, *flags, *WRITES, code=1)
    for remedy in ("--storage pvc://CLAIM", "--storage none", "defaultStorage"):
        assert remedy in said
    assert Client(jobs.name).jobs() == []
    assert "Scheduled" not in jobs.kubectl("get", "events")


def test_the_python_client_refuses_alike(jobs):
    client = Client(jobs.name)
    with pytest.raises(NoStorageError, match=r"runConfig\.storagePath none"):
        client.submit(jobs.manifest(runConfig={"storagePath": "default"}))
    assert client.jobs() == []


def test_an_operator_that_is_late_is_not_waited_for_without_end(stopped_operator, namespace):
    stopped_operator.stop()
    submit = ("submit", "-n", namespace.name, "--name")
    with Background(*submit, "followed", *WRITES) as followed:
        detached = trainshed(*submit, "detached", "--detach", *WRITES)
        assert "the operator has not seen the job yet" in detached.stderr
        followed.says("Ctrl-C leaves it running")
        stopped_operator.start()
        assert followed.exit_code() == 1
        assert "--storage none" in followed.stderr
    assert Job(namespace, "detached").wait(state="Errored")["reason"] == "StorageNotConfigured"
    assert [job.name for job in Client(namespace.name).jobs()] == ["detached"]


def test_with_none_it_runs_and_names_what_is_lost(jobs):
    done = trainshed("submit", "-n", jobs.name, "--name", "job", "--storage", "none", *WRITES)
    assert done.stderr.endswith("Lost: 1 file, 2 bytes (model)\n")
    assert "1 file, 2 bytes (model)" in trainshed("describe", "job", "-n", jobs.name).stdout


def test_a_job_that_ran_and_then_missed_storage_is_not_taken_back(jobs):
    source = "import trainshed as t; t.report({}, t.Checkpoint.from_directory('.'))"
    submit = ("submit", "-n", jobs.name, "--name", "job", "--storage", "none")
    done = trainshed(*submit, *WRITES[:-1], source, code=1)
    assert "reported a checkpoint, but the job has no storage" in done.stderr
    assert "was not started" not in done.stderr
    assert Client(jobs.name).get("job").status.reason == "StorageNotConfigured"


def test_with_a_default_it_takes_the_launchers_size_and_says_where_the_files_are(
    stopped_operator, namespace, tmp_path
):
    stopped_operator.start("--default-storage", "pvc://runs")
    namespace.back_claim("runs")
    claim = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    namespace.create("persistentvolumeclaims", "runs", spec=claim)
    (project := tmp_path / "project").mkdir()
    (project / "train.py").write_text(
        "import os; open('rank-' + os.environ['RANK'], 'w').write(os.environ['WORLD_SIZE'])"
    )
    done = trainshed(
        *("submit", "-n", namespace.name, "--image", BARE_IMAGE, "--cpu", "10m", "--run-name", "a"),
        *("--", "torchrun", "--standalone", "--nproc_per_node=2", "train.py"),
        cwd=project,
    )
    assert "Taking 2 workers, as torchrun asks" in done.stderr
    assert done.stderr.endswith("Files: pvc://runs/a/workdir\n")
    kept = {path.name: path.read_text() for path in namespace.shared.glob("a/workdir/rank-*")}
    assert kept == {"rank-0": "2", "rank-1": "2"}
