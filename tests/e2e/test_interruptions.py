"""Drains, hangs and returning nodes, with a program that logs each step that it takes."""

import collections
import contextlib
import os
import signal

import psutil
import pytest

from tests.e2e.cluster import cut_off, kubectl, wait_until

# Checkpoints every 10 steps or, with `polls`, only when it is told of a drain.
STEPPER = """
import os, pathlib, tempfile, time
import probe, trainshed

def main(config):
    attempt, step = probe.start(), 0
    if checkpoint := trainshed.get_checkpoint():
        step = int(pathlib.Path(checkpoint.path, "step").read_text())
    while not trainshed.broadcast_from_rank_zero((probe.SHARED / "finish").exists()):
        step += 1
        time.sleep(0.02)
        with open(f"/shared/steps-{probe.rank()}", "a") as log:
            print(step, file=log)
        if step == config.get("hang_at") and (probe.rank(), attempt) == (1, 1):
            probe.wait("never")
        due = step % 10 == 0 and (not config.get("on_request") or (probe.SHARED / "save").exists())
        if config.get("polls") and (due := trainshed.get_preemption_info()):
            probe.note(f"told-{probe.rank()}", [step, due.preempted_node_to_ranks])
        with tempfile.TemporaryDirectory() as directory:
            pathlib.Path(directory, "step").write_text(str(step))
            saves = due and probe.rank() == 0
            trainshed.report({"step": step}, trainshed.Checkpoint(directory) if saves else None)
"""
ONE_PREEMPTION = {"worker": 0, "controller": 0, "preemption": 1}


def stepper(jobs, failure_config=None, strategy="SPREAD", grace=None, **config):
    run = {"name": "run", "storagePath": "/shared", "failureConfig": failure_config or {}}
    job = jobs.submit(
        code=STEPPER,
        workers=2,
        trainLoopConfig=config,
        runConfig=run,
        scalingConfig={"placementStrategy": strategy},
        **({"podTemplate": {"spec": {"terminationGracePeriodSeconds": grace}}} if grace else {}),
    )
    job.wait(lambda status: int(status.get("metrics", {}).get("step", 0)) > 10)
    return job


def finish(jobs, job):
    """The final status, and the steps that rank 1 took more than once."""
    jobs.signal("finish")
    status = job.wait(state="Finished")
    taken = collections.Counter(map(int, (jobs.shared / "steps-1").read_text().split()))
    assert sorted(taken) == list(range(1, len(taken) + 1))
    return status, [step for step, times in taken.items() if times > 1]


def test_kubectl_drain_tells_all_ranks_at_one_step_and_repeats_none(jobs):
    job = stepper(jobs, polls=True)
    (leaving, kept), node = job.pod_names(), job.nodes()[0]
    try:
        kubectl("drain", node, "--delete-emptydir-data", "--timeout=100s")
        job.wait(state="Running", attempt=2)
    finally:
        kubectl("uncordon", node)
    status, repeated = finish(jobs, job)
    assert (status["failures"], repeated) == (ONE_PREEMPTION, [])
    assert jobs.note("told-0") == jobs.note("told-1")
    assert jobs.note("told-1")[1] == {node: [0]}
    assert status["lastFailure"]["pod"] == leaving
    assert job.pod_names()[1] == kept
    job.wait_for_events("Preempting")


def test_the_schedulers_preemption_repeats_no_step(api, jobs):
    job = stepper(jobs)
    node = job.nodes()[1]
    cores = api.call("GET", f"/api/v1/nodes/{node}")["status"]["allocatable"]["cpu"]
    urgent = {"name": "urgent", "image": "localhost/pause:1"}
    spec = {
        "priorityClassName": "system-cluster-critical",
        "nodeSelector": {"kubernetes.io/hostname": node},
        "containers": [urgent | {"resources": {"requests": {"cpu": cores}}}],
    }
    jobs.create("pods", "urgent", spec=spec)
    job.wait(state="Running", attempt=2)
    status, repeated = finish(jobs, job)
    assert (status["failures"], repeated) == (ONE_PREEMPTION, [])
    assert status["lastFailure"]["reason"] == "Preempted"


def test_suspend_frees_every_pod_and_repeats_no_step(jobs):
    job = stepper(jobs)
    job.edit(suspend=True)
    job.wait(state="Suspended")
    assert job.pods() == []
    job.edit(suspend=False)
    job.wait(state="Running", attempt=2)
    status, repeated = finish(jobs, job)
    assert (sum(status["failures"].values()), repeated) == (0, [])


def test_a_suspension_outwaits_the_grace_period_and_a_resume_takes_it_back(jobs):
    job = stepper(jobs, on_request=True, grace=1)
    job.edit(suspend=True)
    waiting = {"reason": "Suspension", "method": "Checkpoint"}
    step = int(job.wait(lambda status: status.get("drain") == waiting)["metrics"]["step"])
    # A hundred steps take two seconds at least.
    assert job.wait(lambda status: int(status["metrics"]["step"]) > step + 100)["drain"] == waiting
    job.edit(suspend=False)
    job.wait(lambda status: "drain" not in status)
    jobs.signal("save")
    job.wait(lambda status: "checkpoint" in status)
    status, repeated = finish(jobs, job)
    assert (status["attempt"], repeated) == (1, [])


def test_a_host_that_signals_every_process_is_a_preemption(jobs):
    job = stepper(jobs)
    agent = job.agent_pids()[1]
    for process in [*psutil.Process(agent).children(recursive=True), psutil.Process(agent)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.terminate()
    job.wait(state="Running", attempt=2)
    status, _ = finish(jobs, job)
    assert (status["failures"], status["lastFailure"]["reason"]) == (ONE_PREEMPTION, "Terminated")


def test_a_pod_deleted_while_the_operator_is_down_repeats_no_step(jobs, operator):
    job = stepper(jobs)
    operator.kill()
    jobs.kubectl("delete", "pod", job.pod_names()[0])
    operator.start()
    job.wait(state="Running", attempt=2)
    status, repeated = finish(jobs, job)
    assert (status["failures"], repeated) == (ONE_PREEMPTION, [])


def test_one_setting_limits_the_drain_and_the_pods_grace_period(jobs):
    deaf = """
import signal, probe
signal.signal(signal.SIGTERM, lambda *_: probe.note(f"signalled-{probe.rank()}"))
probe.start()
probe.wait("finish")
"""
    run = {"failureConfig": {"drainTimeoutS": 8}}
    job = jobs.submit(code=deaf, command=["python3", "train.py"], workers=2, runConfig=run)
    job.wait(state="Running")  # or there would be nothing to drain
    jobs.note("start-0-1"), jobs.note("start-1-1")
    assert {pod["spec"]["terminationGracePeriodSeconds"] for pod in job.pods()} == {8}
    job.edit(suspend=True)
    assert not any(job.wait(state="Suspended")["failures"].values())
    assert jobs.note("signalled-0") is jobs.note("signalled-1") is True


def test_a_hung_rank_is_named_and_the_group_restarts(jobs):
    # Long enough that a checkpoint's sync on a busy disk is no hang.
    job = stepper(jobs, {"hangTimeoutS": 10, "maxFailures": 1}, hang_at=25)
    failure = job.wait(state="Running", attempt=2)["lastFailure"]
    assert (failure["reason"], failure["rank"]) == ("Hang", 1)
    assert 'probe.wait("never")' in failure["message"]
    assert all(" in main" in job.logs(pod) for pod in job.pod_names())
    wait_until(lambda: int(job.status["metrics"]["step"]) > 25)
    assert finish(jobs, job)[1] == [21, 22, 23, 24, 25]


def test_training_resumes_when_the_operator_and_all_pods_have_died(jobs, operator):
    job = stepper(jobs, {"maxFailures": 1})
    job.wait(lambda status: int(status["metrics"]["step"]) > 20)
    operator.kill()
    for pid in job.agent_pids():
        os.kill(pid, signal.SIGKILL)
    operator.start()
    job.wait(state="Running", attempt=2)
    status, repeated = finish(jobs, job)
    assert sum(status["failures"].values()) == 1
    assert all(step > 20 for step in repeated)


@pytest.mark.parametrize("strategy", ["SPREAD", "STRICT_PACK"])
def test_rank_0s_node_is_cut_off_and_can_do_no_damage(jobs, strategy):
    """Packed, the old group trains on behind the cut, and still reaches the storage."""
    job = stepper(jobs, strategy=strategy)
    lost = job.nodes()[0]
    with cut_off(lost):
        status = job.wait(state="Running", attempt=2)
        jobs.note("start-0-2")
    assert status["failures"] == ONE_PREEMPTION
    assert (status["lastFailure"]["reason"], status["lastFailure"]["node"]) == ("NodeLost", lost)
    assert [node["name"] for node in status["avoidedNodes"]] == [lost]
    assert lost not in job.nodes()
    wait_until(lambda: len(jobs.kubectl("get", "pods", "-o", "name").split()) == 2)
    status, _ = finish(jobs, job)
    assert (status["attempt"], status["failures"]) == (2, ONE_PREEMPTION)
    last = jobs.shared / "run" / os.path.basename(status["checkpoint"]["path"]) / "step"
    assert int(last.read_text()) == int(status["metrics"]["step"]) // 10 * 10
