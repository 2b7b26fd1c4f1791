"""Ends of pods that the sandbox cannot bring about, written as the kubelet writes them."""

import pytest

from trainshed_operator.workers.observing import pod_status


def pod(phase="Failed", deleted=False, exit=None, probed=False, **status):
    metadata = {"name": "p", "uid": "u", "creationTimestamp": "2030-01-01T00:00:00Z"}
    if deleted:
        metadata["deletionTimestamp"] = "2030-01-01T00:01:00Z"
    if exit:
        status["containerStatuses"] = [{"name": "trainer", "state": {"terminated": exit}}]
    probe = {"livenessProbe": {"tcpSocket": {"port": 80}}} if probed else {}
    spec = {"nodeName": "n", "containers": [{"name": "trainer"} | probe]}
    return {"metadata": metadata, "spec": spec, "status": {"phase": phase, **status}}


def disruption(reason):
    return [{"type": "DisruptionTarget", "status": "True", "reason": reason}]


KILLED = {"exitCode": 137, "reason": "Error"}
OWN_LIMIT = 'Usage of EmptyDir volume "cache" exceeds the limit "1Gi". '
SHUTDOWN = {"reason": "Terminated", "conditions": disruption("TerminationByKubelet")}
PRESSURE = "The node was low on resource: ephemeral-storage."


@pytest.mark.parametrize(
    ("body", "budget", "reason"),
    [
        (pod(exit={"exitCode": 137, "reason": "OOMKilled"}), "worker", "OOMKilled"),
        (pod(exit=KILLED), "worker", "AgentExited"),
        (pod(exit=KILLED, reason="Evicted", message=OWN_LIMIT), "worker", "Evicted"),
        (pod(exit=KILLED, reason="Evicted", message=PRESSURE), "preemption", "Evicted"),
        (pod(exit=KILLED, conditions=disruption("TerminationByKubelet")), "preemption", "Evicted"),
        (
            pod("Running", True, conditions=disruption("PreemptionByScheduler")),
            "preemption",
            "Preempted",
        ),
        (
            pod("Running", True, conditions=disruption("DeletionByTaintManager")),
            "preemption",
            "NodeLost",
        ),
        (pod(deleted=True, exit=KILLED), "preemption", "PodDeleted"),
        (pod(exit={"exitCode": 255, "reason": "Unknown"}), "preemption", "ContainerLost"),
        (pod("Running", exit={"exitCode": 143}), "preemption", "Terminated"),
        (pod(exit={"exitCode": 143}), "preemption", "Terminated"),
        (pod(exit={"exitCode": 143}, probed=True), "worker", "ProbeFailed"),
        (pod(exit={"exitCode": 143, "reason": "OOMKilled"}), "worker", "OOMKilled"),
        (pod(exit=KILLED, **SHUTDOWN), "preemption", "NodeShutdown"),
        (pod(exit={"exitCode": 143}, probed=True, **SHUTDOWN), "preemption", "NodeShutdown"),
        (pod(reason="NodeShutdown"), "preemption", "NodeShutdown"),
        (pod(exit={"exitCode": 75}), "worker", "WorkerUnkillable"),
        (pod(exit={"exitCode": 79}), "preemption", "ContainerLost"),
        (pod(reason="UnexpectedAdmissionError"), "controller", "UnexpectedAdmissionError"),
        (pod(exit={"exitCode": 78, "message": "Python 3.8 is too old"}), None, "UnsupportedImage"),
        (pod(exit={"exitCode": 127}), None, "WrapperFailed"),
        (pod("Succeeded", exit={"exitCode": 0}), None, "WrapperFailed"),
    ],
)
def test_whose_fault(body, budget, reason):
    loss = pod_status.observe(body).loss
    assert (loss.budget, loss.reason) == (budget, reason)


def test_a_disruption_that_was_only_announced_is_no_loss():
    body = pod("Running", conditions=disruption("EvictionByEvictionAPI"))
    assert pod_status.observe(body).loss is None


def test_a_scheduling_gate_is_noticed():
    body = pod("Pending")
    assert not pod_status.observe(body).gated
    body["spec"]["schedulingGates"] = [{"name": "kueue.x-k8s.io/admission"}]
    assert pod_status.observe(body).gated
