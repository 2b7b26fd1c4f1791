"""The check of the nodes, on a cluster with a real slow link."""

import os
import signal

from tests.cli.executable import trainshed
from tests.e2e.cluster import NO_FAILURES
from tests.support import links


def failed_pods(status):
    return [(one["pod"], one["replaced"]) for one in status["nodeCheck"].get("failedPods", ())]


def test_a_pod_with_a_slow_link_is_replaced_before_the_program_starts(jobs):
    job = links.submit(jobs)
    pods, slow = job.pod_names(), links.throttle(job)
    jobs.signal("go")
    status = job.wait(state="Running")
    assert failed_pods(status) == [(slow, True)]
    assert set(pods) - set(job.pod_names()) == {slow}
    assert (status["attempt"], status["failures"]) == (1, NO_FAILURES)
    assert (status["nodeCheck"]["result"], status.get("avoidedNodes")) == ("Passed", None)

    [event] = job.wait_for_events("NodeCheckFailed")
    assert f"pod {slow} on node" in event["message"]
    job.wait_for_events("NodeCheckPassed")
    described = trainshed("describe", job.name, "-n", jobs.name).stdout
    print(event["message"], described)
    assert "links over TCP ran at" in described
    assert "Mbit/s at best in 3 tests" in described.partition(slow)[2]

    job.edit(runConfig={"failureConfig": {"maxFailures": 1}})
    jobs.signal("fail")
    assert job.wait(state="Running", attempt=2)["nodeCheck"] == status["nodeCheck"]


def test_a_new_operator_finishes_the_check(jobs, operator):
    job = links.submit(jobs)
    slow = links.throttle(job)
    jobs.signal("go")
    job.wait_for_message("Checking the nodes")
    operator.restart()
    assert failed_pods(job.wait(state="Running")) == [(slow, True)]


def test_a_frozen_pod_is_replaced(jobs):
    job = links.submit(jobs)
    frozen = job.pod_names()[0]
    agent = links.agent_of(job, frozen)
    jobs.signal(frozen)
    job.wait_for_message(f"pod {job.pod_names()[1]} is running the set-up command")
    os.kill(agent, signal.SIGSTOP)
    jobs.signal("go")
    status = job.wait(state="Running")
    os.kill(agent, signal.SIGKILL)
    assert (failed_pods(status), status["failures"]) == ([(frozen, True)], NO_FAILURES)
