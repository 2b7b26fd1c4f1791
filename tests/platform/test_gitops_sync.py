"""A job that is applied over and over, or deleted and applied anew, as a sync loop does."""

import contextlib
import json
import threading

import pytest

from tests.e2e import room
from tests.e2e.cluster import NO_FAILURES, WAITER, Job, merged, wait_until
from tests.e2e.room import gpus

__all__ = ["gpus"]

MODES = {"client-side": (), "server-side": ("--server-side", "--field-manager=gitops")}
TRACKING = {
    "labels": {
        "app.kubernetes.io/instance": "tracked",
        "app.kubernetes.io/managed-by": "tracked",
        "kustomize.toolkit.fluxcd.io/name": "tracked",
    },
    "annotations": {
        "argocd.argoproj.io/tracking-id": "tracked",
        "meta.helm.sh/release-name": "tracked",
    },
}
ON_DISK = {"storagePath": "/shared/runs", "checkpointConfig": {"numToKeep": 2}}

# Commits one checkpoint, and stays until it is told to commit another.
LINGERER = """
import pathlib, tempfile
import probe, trainshed

def save(text):
    with tempfile.TemporaryDirectory() as directory:
        pathlib.Path(directory, "text").write_text(text)
        trainshed.report({}, trainshed.Checkpoint(directory))

def main():
    life, found = probe.start(), None
    if checkpoint := trainshed.get_checkpoint():
        with checkpoint.as_directory() as directory:
            found = pathlib.Path(directory, "text").read_text()
    save(f"early in life {life}")
    probe.note(f"found-{life}", found)
    probe.wait(f"finish-{life}")
    save(f"late in life {life}")
"""


def sync(jobs, manifest, mode):
    """Returns the job as the API server answered."""
    return json.loads(jobs.kubectl("apply", *MODES[mode], "-o", "json", "-f", "-", stdin=manifest))


@contextlib.contextmanager
def syncing(jobs, manifest, mode):
    """Applies the manifest all the while. Yields the answers so far."""
    answers, errors, stop = [sync(jobs, manifest, mode)], [], threading.Event()

    def loop():
        try:
            while not stop.wait(0.1):
                answers.append(sync(jobs, manifest, mode))
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=loop)
    thread.start()
    try:
        yield answers
    finally:
        stop.set()
        thread.join()
    assert errors == []


def assert_no_drift(jobs, manifest, mode):
    jobs.kubectl("diff", *MODES[mode], "-f", "-", stdin=manifest)  # fails on any difference
    metadata = Job(jobs, "job").get()["metadata"]
    writers = {
        entry["manager"] for entry in metadata["managedFields"] if "subresource" not in entry
    }
    assert writers <= {"gitops", "kubectl-client-side-apply"}
    assert "finalizers" not in metadata


@pytest.mark.parametrize("mode", MODES)
def test_syncing_changes_nothing_through_resizes_the_end_and_the_ttl(jobs, gpus, mode):
    gpus.advertise(node1=1)
    counts = {"numWorkers": None, "minWorkers": 1, "maxWorkers": 2}
    manifest = jobs.manifest(
        code=room.STEPPER,
        scalingConfig=counts | {"useGpu": True, "elasticResizeMonitorIntervalS": 1},
        runConfig=ON_DISK,
        ttlSecondsAfterFinished=0,
    )
    job = Job(jobs, "job")
    with syncing(jobs, manifest, mode) as answers:
        room.wait_for_a_step(job, 1)
        gpus.advertise(node2=1)
        room.wait_for_a_step(job, 2)
        gpus.take_away(job, "node2")
        room.wait_for_a_step(job, 1)
        jobs.signal("finish")
        ended = job.wait(state="Finished")
        wait_until(lambda: not job.pods(), job.describe)
        count = len(answers)
        wait_until(lambda: len(answers) > count + 3)

    assert {answer["metadata"]["generation"] for answer in answers} == {1}
    assert all(answer["spec"] == manifest["spec"] for answer in answers)
    assert_no_drift(jobs, manifest, mode)
    status = job.status
    assert (status["completionTime"], status["attempt"], job.pods()) == (
        ended["completionTime"],
        3,
        [],
    )
    taken = [step for step, _ in room.steps(jobs)]
    assert taken == list(range(1, len(taken) + 1))


def test_a_running_job_is_unmoved_by_a_change_of_tool_or_of_labels(jobs):
    config = {"lr": 1.0, "decay": 1e-5, "layers": [], "extra": {}}
    manifest = jobs.manifest(code=WAITER, trainLoopConfig=config, suspend=False, env=[])
    sync(jobs, manifest, "client-side")
    job = Job(jobs, "job")
    job.wait(state="Running")
    pods = job.pod_names()
    manifest = merged(manifest, {"metadata": TRACKING})
    for mode in ("client-side", "server-side", "client-side"):
        assert sync(jobs, manifest, mode)["metadata"]["generation"] == 1
    jobs.signal("finish")
    assert (job.wait(state="Finished")["attempt"], job.pod_names()) == (1, pods)


@pytest.mark.parametrize("mode", MODES)
def test_a_sync_leaves_a_suspension_alone_if_git_is_silent_on_it(jobs, mode):
    manifest = jobs.manifest(scalingConfig={"labelSelector": {"pool": "none"}})
    sync(jobs, manifest, mode)
    job = Job(jobs, "job")
    job.edit(suspend=True)
    job.wait(state="Suspended")
    assert sync(jobs, manifest, mode)["spec"]["suspend"] is True
    jobs.kubectl("diff", *MODES[mode], "-f", "-", stdin=manifest)


def test_no_child_carries_the_marks_by_which_a_tool_tracks_and_prunes(jobs):
    job = jobs.apply(merged(jobs.manifest(), {"metadata": TRACKING}))
    job.wait(state="Finished")
    selector = "--selector=trainshed.dev/job-name=job"
    children = json.loads(jobs.kubectl("get", "pods,configmaps,secrets", selector, "-o", "json"))
    assert {child["kind"] for child in children["items"]} == {"Pod", "ConfigMap", "Secret"}
    for child in children["items"]:
        assert "tracked" not in json.dumps(child["metadata"])
        assert child["metadata"]["ownerReferences"][0]["uid"] == job.get()["metadata"]["uid"]


@pytest.mark.parametrize(("run_name", "found"), [(None, None), ("kept", "early in life 1")])
def test_a_recreated_job_resumes_only_a_named_run_even_beside_the_old_pods(
    jobs, operator, run_name, found
):
    # A pod that keeps a working directory would not linger: it ends once its run is taken over.
    run_config = merged(ON_DISK, {"name": run_name, "keepPaths": []})
    manifest = jobs.manifest(code=LINGERER, runConfig=run_config)
    job = jobs.apply(manifest)
    assert jobs.note("found-1") is None
    first_path = job.wait(lambda status: "checkpoint" in status)["runPath"]
    (old_pod,) = job.pod_names()

    # An operator that sees the deletion stops the workers at once. Without one, they drain.
    operator.stop()
    jobs.kubectl("replace", "--force", "-f", "-", stdin=manifest)
    operator.start()
    # In a new cluster, the garbage collector takes up to 30 s to learn of the CRD.
    wait_until(lambda: old_pod not in job.pod_names())
    assert jobs.note("found-2") == found
    status = job.wait(lambda status: "checkpoint" in status, state="Running")
    assert (status["runPath"] == first_path) == bool(run_name)
    lingering = jobs.api.call("GET", f"{jobs.core}/pods/{old_pod}")
    assert (lingering["status"]["phase"], job.pod_names().count(old_pod)) == ("Running", 0)

    # The old pod's last checkpoint must not become the new job's latest.
    jobs.signal("finish-1")
    wait_until(lambda: not jobs.api.request("GET", f"{jobs.core}/pods/{old_pod}").ok)
    status = job.status
    assert (status["state"], status["attempt"], status["failures"]) == (
        "Running",
        1,
        NO_FAILURES,
    )
    if run_name:
        jobs.kubectl("replace", "--force", "-f", "-", stdin=manifest)
        assert jobs.note("found-3") == "early in life 2"


def test_a_foreground_deletion_ends_and_no_pod_is_made_again(jobs):
    """Argo CD prunes so: the job stays, marked as deleted, until its children are gone."""
    job = jobs.submit(code=WAITER, workers=2, runConfig={"failureConfig": {"drainTimeoutS": 2}})
    job.wait(state="Running")
    pods = set(job.pod_names())
    jobs.kubectl("delete", "tj", "job", "--cascade=foreground", "--timeout=90s")
    assert jobs.kubectl("get", "pods", "-o", "name") == ""
    events = jobs.api.call("GET", f"{jobs.core}/events", fieldSelector="involvedObject.kind=Pod")
    assert {event["involvedObject"]["name"] for event in events["items"]} == pods
