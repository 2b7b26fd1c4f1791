"""Jobs that the release started, under today's CRD and operator."""

import pytest

from tests.e2e.cluster import JOBS, NO_FAILURES, Job, wait_until
from tests.upgrade.programs import CHECKPOINTING, PLAIN

RANKS = (0, 1)
ON_THE_CLAIM = {"name": "run", "storagePath": "pvc://claim/runs"}
ONE_RETRY = {"failureConfig": {"maxFailures": 1}}
DEFAULT_STORAGE = ("--default-storage", "pvc://claim/default")
EDITED = [{"name": "EDITED", "value": "1"}]
FLOOD = 100


def submit_checkpointing(jobs):
    run = ON_THE_CLAIM | ONE_RETRY | {"checkpointConfig": {"numToKeep": 2}}
    return jobs.submit(code=CHECKPOINTING, workers=2, runConfig=run)


def plain(jobs, storage, name="job", **spec):
    return jobs.manifest(
        name,
        command=["python3", "train.py"],
        files={"train.py": PLAIN, "data/numbers": "1 20 300 4000"},
        workers=2,
        runConfig=storage | ONE_RETRY,
        **spec,
    )


def without_a_node(jobs):
    return {"labelSelector": {jobs.name: "here"}}


def give_nodes(jobs):
    jobs.kubectl("label", "nodes", "--all", f"{jobs.name}=here")


def noted(job, what, attempt):
    return [job.namespace.note(f"{what}-{rank}-{attempt}") for rank in RANKS]


def await_attempt(job, attempt):
    job.wait(state="Running", attempt=attempt)
    return noted(job, "working", attempt)


def pod_uids(job):
    return [pod["metadata"]["uid"] for pod in job.pods()]


def await_adoption(job):
    """An edit that changes no pod shows when the new operator has acted on the job."""
    job.edit(ttlSecondsAfterFinished=3600)
    generation = job.get()["metadata"]["generation"]
    return job.wait(observedGeneration=generation, state="Running", reason="Running")


def evict(job, pod):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    job.api.call("POST", f"{job.namespace.core}/pods/{pod}/eviction", eviction)


def suspend(job):
    job.edit(suspend=True)
    job.wait(state="Suspended")
    assert not job.pods()


def upgrade_and_disturb(job, upgrade, *flags):
    """Attempt 1 runs through the upgrade. A kill ends it, an eviction 2, and a suspension 3."""
    jobs = job.namespace
    await_attempt(job, 1)
    pods = pod_uids(job)

    upgrade(*flags)
    status = await_adoption(job)
    assert (status["attempt"], status["failures"], pod_uids(job)) == (1, NO_FAILURES, pods)
    assert len(list(jobs.shared.glob("start-*"))) == len(RANKS)

    jobs.signal("kill-1")
    await_attempt(job, 2)
    assert pod_uids(job) == pods
    assert job.status["lastFailure"]["rank"] == 1

    evict(job, job.pod_names()[1])
    await_attempt(job, 3)
    assert [uid in pods for uid in pod_uids(job)] == [True, False]

    suspend(job)
    job.edit(suspend=False)
    await_attempt(job, 4)

    jobs.signal("finish")
    status = job.wait(state="Finished")
    assert status["failures"] == NO_FAILURES | {"worker": 1, "preemption": 1}
    assert [attempt["reason"] for attempt in status["history"]][2:] == ["Suspended", "Finished"]
    # New pods too, or two versions of the agent would have met in attempt 3.
    assert len({agent for n in (1, 2, 3, 4) for agent in noted(job, "agent", n)}) == 1
    return status


def assert_every_step_ran_once(jobs, status):
    last = status["returnValue"]["steps"]
    steps = list(range(1, last + 1))
    for rank in RANKS:
        assert [int(n) for n in (jobs.shared / f"steps-{rank}").read_text().split()] == steps
    assert status["returnValue"]["total"] == 3 * sum(steps)
    assert (status["reports"], status["metrics"]) == (last, {"step": str(last)})
    assert status["checkpoint"]["path"] == f"pvc://claim/runs/run/step-{last}"
    kept = {path.name for path in jobs.shared.glob("runs/run/step-*")}
    assert kept == {f"step-{last - 1}", f"step-{last}"}


def test_a_job_that_checkpoints_on_a_claim_loses_no_step(jobs, upgrade):
    status = upgrade_and_disturb(submit_checkpointing(jobs), upgrade)
    assert_every_step_ran_once(jobs, status)


@pytest.mark.parametrize(
    ("storage", "flags"),
    [(ON_THE_CLAIM, ()), ({}, ()), ({}, DEFAULT_STORAGE)],
    ids=["storage", "no-storage", "no-storage-and-a-new-default"],
)
def test_a_plain_command_goes_on_as_under_the_release(jobs, upgrade, storage, flags):
    job = jobs.apply(plain(jobs, storage))
    status = upgrade_and_disturb(job, upgrade, *flags)

    assert [jobs.note(f"result-{rank}") for rank in RANKS] == [301, 4020]
    # The release's agent keeps a working directory as long as its pod.
    assert [noted(job, "working", n) for n in (2, 3, 4)] == [[[1], [1]], [[1, 2], []], [[], []]]
    assert "workDirPath" not in status
    assert not (jobs.shared / "default").exists()


def test_a_suspended_job_moves_to_todays_agent_with_an_edit_and_loses_no_step(jobs, upgrade):
    job = submit_checkpointing(jobs)
    await_attempt(job, 1)
    suspend(job)
    upgrade()
    job.edit(suspend=False, env=EDITED)
    await_attempt(job, 2)
    assert set(noted(job, "agent", 2)).isdisjoint(noted(job, "agent", 1))

    jobs.signal("finish")
    status = job.wait(state="Finished")
    assert status["failures"] == NO_FAILURES
    assert_every_step_ran_once(jobs, status)


def test_the_working_directory_is_kept_from_an_edit_on_but_not_from_a_resize(jobs, upgrade):
    job = jobs.apply(plain(jobs, ON_THE_CLAIM))
    await_attempt(job, 1)
    upgrade()
    job.edit(scalingConfig={"numWorkers": 3})
    await_attempt(job, 2)
    assert jobs.note("agent-2-1") == jobs.note("agent-0-1")

    suspend(job)
    job.edit(suspend=False, scalingConfig={"numWorkers": 2}, env=EDITED)
    assert await_attempt(job, 3) == [[], []]
    assert set(noted(job, "agent", 3)).isdisjoint(noted(job, "agent", 1))

    suspend(job)
    job.edit(suspend=False, env=None)  # the spec is again the one that the release knew
    assert await_attempt(job, 4) == [[3], [3]]
    jobs.signal("finish")
    assert job.wait(state="Finished")["workDirPath"] == "pvc://claim/runs/run/workdir"


def test_a_job_that_has_started_takes_no_default_storage_even_with_an_edit(jobs, upgrade):
    job = jobs.apply(plain(jobs, {}))
    await_attempt(job, 1)
    upgrade(*DEFAULT_STORAGE)
    suspend(job)
    job.edit(suspend=False, env=EDITED)
    await_attempt(job, 2)

    jobs.signal("finish")
    status = job.wait(state="Finished")
    assert status["lostFiles"]["paths"] == ["out-0/2", "out-1/2"]
    assert not (jobs.shared / "default").exists()


def test_a_job_that_still_waits_for_a_node_takes_a_new_default_storage(jobs, upgrade):
    job = jobs.apply(plain(jobs, {}, scalingConfig=without_a_node(jobs)))
    wait_until(lambda: len(job.pods()) == 2)
    waiting = set(pod_uids(job))
    upgrade(*DEFAULT_STORAGE)
    wait_until(lambda: waiting.isdisjoint(pod_uids(job)), job.describe)
    give_nodes(jobs)
    await_attempt(job, 1)

    jobs.signal("finish")
    assert job.wait(state="Finished")["failures"] == NO_FAILURES
    kept = jobs.shared.glob("default/*/workdir/out-*/1")
    assert sorted(path.parent.name for path in kept) == ["out-0", "out-1"]


def test_a_job_that_waits_for_a_node_otherwise_starts_with_the_releases_agent(jobs, upgrade):
    job = jobs.apply(plain(jobs, ON_THE_CLAIM, scalingConfig=without_a_node(jobs)))
    wait_until(lambda: len(job.pods()) == 2)
    waiting = pod_uids(job)
    upgrade()
    give_nodes(jobs)
    await_attempt(job, 1)
    assert pod_uids(job) == waiting

    jobs.signal("finish")
    assert "workDirPath" not in job.wait(state="Finished")


def one_of_a_flood(jobs, operator):
    """A job whose agent lies in a ConfigMap that the release made for several jobs."""
    names = [f"job-{number}" for number in range(FLOOD)]
    operator.stop()
    for name in names:
        manifest = plain(jobs, ON_THE_CLAIM, name, scalingConfig=without_a_node(jobs))
        jobs.api.call("POST", f"{JOBS}/namespaces/{jobs.name}/trainjobs", manifest)
    operator.restart()

    def sharers():
        config_maps = jobs.api.call("GET", f"{jobs.core}/configmaps")["items"]
        owners = (each["metadata"].get("ownerReferences", []) for each in config_maps)
        return next((several for several in owners if len(several) > 1), None)

    job = Job(jobs, wait_until(sharers)[0]["name"])
    wait_until(lambda: len(job.pods()) == 2)
    for name in set(names) - {job.name}:
        jobs.api.call("DELETE", Job(jobs, name).path)
    wait_until(lambda: len(jobs.api.call("GET", f"{jobs.core}/pods")["items"]) == 2)
    give_nodes(jobs)
    return job


def test_a_job_of_a_flood_never_mixes_agents(jobs, upgrade, stopped_operator):
    job = one_of_a_flood(jobs, stopped_operator)
    await_attempt(job, 1)
    upgrade()
    evict(job, job.pod_names()[1])
    await_attempt(job, 2)
    assert noted(job, "agent", 2) == noted(job, "agent", 1)

    # Only its pods name that ConfigMap, so an operator that has seen none of them makes another.
    suspend(job)
    stopped_operator.restart()
    job.edit(suspend=False)
    await_attempt(job, 3)
    (agent,) = set(noted(job, "agent", 3))
    assert agent not in noted(job, "agent", 1)

    jobs.signal("finish")
    assert job.wait(state="Finished")["workDirPath"] == "pvc://claim/runs/run/workdir"
