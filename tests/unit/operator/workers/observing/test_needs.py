import pytest

from trainshed_operator.controller.admission import fit
from trainshed_operator.workers.observing import needs

GPU = "nvidia.com/gpu"
TAINT = {"key": GPU, "value": "present", "effect": "NoSchedule"}


def container(always=False, **requests):
    return {"resources": {"requests": requests}} | ({"restartPolicy": "Always"} if always else {})


def capacity(taints=(), **pod_spec):
    node = {
        "metadata": {"name": "n1", "labels": {"pool": "a", "generation": "4"}},
        "spec": {"taints": list(taints)},
        "status": {"allocatable": {"cpu": "16", "memory": "64Gi", GPU: "8", "pods": "110"}},
    }
    pod_spec.setdefault("containers", [container(**{GPU: "2"})])
    return fit.capacity(needs.of_pod(pod_spec), needs.of_node(node))


def requiring(*terms):
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {"affinity": {"nodeAffinity": required}}


def term(key, operator, *values, kind="matchExpressions"):
    return {kind: [{"key": key, "operator": operator, "values": values}]}


@pytest.mark.parametrize(
    ("pod_spec", "pods"),
    [
        ({}, 4),
        ({"containers": [{}]}, 110),
        ({"containers": [container(cpu="0", memory="30Gi")]}, 2),
        ({"containers": [container(cpu="1500m"), container(cpu="500m")]}, 8),
        ({"containers": [container(**{"rdma/hca": "1"})]}, 0),
        ({"containers": [container(cpu="4")], "initContainers": [container(cpu="3")]}, 4),
        ({"containers": [container(cpu="4")], "initContainers": [container(True, cpu="3")]}, 2),
        ({"initContainers": [container(memory="1e999")]}, 0),
        ({"initContainers": [container(memory="1e999999")]}, 0),
        ({"nodeSelector": {"pool": "a"}}, 4),
        ({"nodeSelector": {"pool": "b"}} | requiring(term("pool", "Exists")), 0),
        (requiring(term("pool", "In", "b"), term("generation", "Gt", "3")), 4),
        (requiring(term("generation", "Lt", "4"), term("pool", "Gt", "1")), 0),
        (requiring(term("spot", "NotIn", "true")), 4),
        (requiring(term("pool", "DoesNotExist")), 0),
        (requiring(term("metadata.name", "NotIn", "n1", kind="matchFields")), 0),
    ],
)
def test_how_many_pods_an_empty_node_takes(pod_spec, pods):
    assert capacity(**pod_spec) == pods


@pytest.mark.parametrize(
    ("toleration", "pods"),
    [
        ({"operator": "Exists"}, 4),
        ({"key": GPU, "operator": "Exists", "effect": "NoSchedule"}, 4),
        ({"key": GPU, "value": "present"}, 4),
        ({"key": GPU}, 0),
        ({"key": GPU, "operator": "Exists", "effect": "NoExecute"}, 0),
    ],
)
def test_a_taint_must_be_tolerated(toleration, pods):
    soft = {"key": "busy", "effect": "PreferNoSchedule"}
    assert capacity([TAINT, soft], tolerations=[toleration]) == pods


def test_the_scarce_resources_are_read_from_the_schedulers_message():
    verdict = f"0/4 nodes are available: 1 Insufficient cpu, 1 Too many pods, 2 Insufficient {GPU}."
    assert needs.short_of(verdict) == {"cpu", "pods", GPU}
