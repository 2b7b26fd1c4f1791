"""What a program writes to its working directory, with storage and without."""

import urllib.parse

import pyarrow.fs
import pytest

from tests.e2e.cluster import NO_FAILURES, dropping, wait_until
from tests.support import s3

# Each start adds a file for each rank, and notes those that it found.
PROGRAM = """
import os, pathlib
from probe import note, rank, start, wait

number, out = start(), pathlib.Path("out")
note(f"found-{rank()}-{number}", sorted(path.name for path in out.glob("*") if path.read_text()))
wait(f"found-0-{number}.json"), wait(f"found-1-{number}.json")
if not os.environ.get("IDLE"):
    out.mkdir(exist_ok=True)
    (out / f"{number}-{rank()}").write_text("weights")
note(f"wrote-{rank()}-{number}")
wait("finish")
if not os.environ.get("IDLE") and rank() == 0:
    (out / "model").write_text("final")
"""


def submit(jobs, name="job", **spec):
    return jobs.submit(name, code=PROGRAM, command=["python3", "train.py"], workers=2, **spec)


def written(attempts):
    return [f"{number}-{rank}" for number in range(1, attempts + 1) for rank in (0, 1)]


def await_attempt(jobs, number):
    for rank in (0, 1):
        jobs.note(f"wrote-{rank}-{number}")
        assert jobs.note(f"found-{rank}-{number}") == written(number - 1)


def evict_and_suspend(jobs, job):
    await_attempt(jobs, 1)
    jobs.kubectl("delete", "pod", job.pod_names()[0], "--wait=false")
    await_attempt(jobs, 2)
    job.edit(suspend=True)
    job.wait(state="Suspended")
    job.edit(suspend=False)
    await_attempt(jobs, 3)


def test_on_a_volume_and_a_later_job_that_trains_nothing(jobs):
    run = {"name": "run", "storagePath": "/shared/runs"}
    job = submit(jobs, runConfig=run)
    evict_and_suspend(jobs, job)
    jobs.signal("finish")
    status = job.wait(state="Finished")

    out = jobs.shared / "runs/run/workdir/out"
    assert sorted(path.name for path in out.iterdir()) == [*written(3), "model"]
    assert status["workDirPath"] == "/shared/runs/run/workdir"
    resumed = [attempt.get("resumedFrom", "").partition("-")[0] for attempt in status["history"]]
    assert resumed == ["", *(f"/shared/runs/run/workdir (out/{n}" for n in (1, 2))]

    again = submit(jobs, "again", runConfig=run, env=[{"name": "IDLE", "value": "1"}])
    assert "trained nothing: job job had" in again.wait(state="Finished")["message"]


def test_a_model_that_is_saved_elsewhere_is_named_as_lost(jobs):
    code = """if True:
        import pathlib
        for name in ("out/kept.pt", "/tmp/a/b/c/d/model.pt", "/tmp/.cache/x.pt", "/shared/on.pt"):
            pathlib.Path(name).parent.mkdir(parents=True, exist_ok=True)
            pathlib.Path(name).write_text("weights")
    """
    run = {"storagePath": "/shared/runs"}
    status = jobs.submit(code=code, command=["python3", "train.py"], runConfig=run).wait(
        state="Finished"
    )
    assert status["lostFiles"]["paths"] == ["/tmp/a/b/c/d/model.pt"]
    assert status["message"].endswith("keeps the 1 file written (7 bytes): /tmp/a/b/c/d/model.pt")


@pytest.fixture
def server(jobs, tmp_path):
    with s3.serve(tmp_path, urllib.parse.urlsplit(jobs.api.server).hostname) as started:
        yield started


def test_on_s3_from_a_directory_of_the_image_through_an_outage(jobs, server):
    (jobs.shared / "train.py").write_text(PROGRAM)
    manifest = jobs.manifest(command=["python3", "/shared/train.py"], workers=2, image=None)
    spec = manifest["spec"]
    (jobs.shared / "probe.py").write_text(spec.pop("files")["probe.py"])
    spec["podTemplate"]["spec"]["containers"][0]["workingDir"] = "/app"
    spec["podTemplate"]["spec"]["securityContext"] = {"runAsUser": 0}
    spec["runConfig"] = {"name": "run", "storagePath": f"s3://{s3.BUCKET}/e2e"}
    spec["env"] = [{"name": name, "value": value} for name, value in server.environment().items()]
    job = jobs.apply(manifest)
    evict_and_suspend(jobs, job)

    port = server.endpoint.rpartition(":")[2]
    refusal = ("REJECT", "--reject-with", "tcp-reset")
    with dropping("INPUT", "--protocol", "tcp", "--dport", port, target=refusal):
        jobs.signal("finish")
        status = job.wait(reason="WaitingForStorage")
        assert status["state"] == "Running"
        job.wait(lambda status: "out/model" in status.get("unsavedFiles", {}).get("paths", ()))
    status = job.wait(state="Finished")

    assert status["failures"] == NO_FAILURES | {"preemption": 1}
    assert status.keys().isdisjoint({"unsavedFiles", "lostFiles"})
    files, path = pyarrow.fs.FileSystem.from_uri(server.uri("e2e/run/workdir/out"))
    stored = files.get_file_info(pyarrow.fs.FileSelector(path))
    assert sorted(info.base_name for info in stored) == [*written(3), "model"]


def test_without_storage_the_status_says_what_is_lost(jobs):
    job = submit(jobs)
    status = job.wait(lambda status: status.get("unsavedFiles", {}).get("count") == 2)
    assert status["unsavedFiles"]["paths"] == ["out/1-0", "out/1-1"]

    jobs.kubectl("delete", "pod", job.pod_names()[0], "--force")
    status = job.wait_for_message("attempt 2, with nothing kept to resume from")
    assert status["lostFiles"]["paths"] == ["out/1-0"]
    assert "goodput" not in status, "its steps cannot be seen"

    wait_until((jobs.shared / "wrote-0-2.json").exists)
    jobs.signal("finish")
    status = job.wait(state="Finished")
    assert "but no storage keeps the 4 files written" in status["message"]
    assert "out/model" in status["lostFiles"]["paths"]
