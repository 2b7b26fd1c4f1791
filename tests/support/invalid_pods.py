"""Specs whose pods the API server refuses, each with the words in which `validate` says so."""


def _pod(volumes=(), **trainer):
    pod = {"containers": [{"name": "trainer", **trainer}], "volumes": list(volumes)}
    return {"podTemplate": {"spec": pod}}


_A, _B = ({"name": name, "emptyDir": {}} for name in "ab")
_SIDECAR = {"name": "trainer", "image": "i"}

SPECS = [
    (
        _pod(resources={"requests": {"memory": "2Gi"}, "limits": {"memory": "1G"}}),
        "raise the limit",
    ),
    (_pod(resources={"requests": {"rdma/hca": 1}}), "needs a limit of the same amount"),
    (_pod(resources={"requests": {"rdma/hca": 1}, "limits": {"rdma/hca": 2}}), "make them equal"),
    (_pod([{"name": "my_data", "emptyDir": {}}]), 'the volume "my_data" needs a name'),
    (
        _pod([_A, _B], volumeMounts=[{"name": name, "mountPath": "/data"} for name in "ab"]),
        'two volumes at "/data"',
    ),
    ({"podTemplate": {"spec": {"initContainers": [_SIDECAR]}}}, 'two containers named "trainer"'),
]
