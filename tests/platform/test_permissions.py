"""What the chart lets the operator and the cluster's users do, as the API server answers it."""

import contextlib
import json
from itertools import product

import pytest
import yaml

from tests.deploy.tools import CHART, attempt, run
from tests.e2e.cluster import kubectl, wait_until

JOBS = "trainjobs.trainshed.dev"
READING = ("get", "list", "watch")
WRITING = ("create", "update", "patch", "delete")


def can(user, verb, resource, namespace, *flags):
    question = ["kubectl", "auth", "can-i", verb, resource, "--as", user, "-n", namespace, *flags]
    return {"yes": True, "no": False}[attempt(*question).stdout.split()[0]]


def rights(user, namespace):
    return set(kubectl("auth", "can-i", "--list", "--as", user, "-n", namespace).split("\n"))


@contextlib.contextmanager
def applied(template, namespace, **values):
    render = ["helm", "template", "rights", CHART, "-n", namespace, "--show-only", template]
    manifests = run(*render, "--values", "-", stdin=json.dumps(values))
    kubectl("apply", "-f", "-", stdin=manifests)
    try:
        yield f"system:serviceaccount:{namespace}:rights-trainshed"
    finally:
        kubectl("delete", "-f", "-", stdin=manifests)


def test_the_operator_has_these_rights_and_no_others():
    render = ["helm", "template", CHART, "-n", "own", "--show-only", "templates/rbac.yaml"]
    granted = {}
    for role in yaml.safe_load_all(run(*render)):
        for rule in role.get("rules", []):
            for resource, name in product(rule["resources"], rule.get("resourceNames", [None])):
                key = (role["metadata"].get("namespace"), resource, name)
                granted.setdefault(key, set()).update(rule["verbs"])
    assert granted == {
        (None, "trainjobs", None): {*READING},
        (None, "trainjobs/status", None): {"update"},
        (None, "trainjobs/finalizers", None): {"update"},
        (None, "trainruntimes", None): {"list"},
        (None, "clustertrainruntimes", None): {"list"},
        (None, "controllerrevisions", None): {"get", "create"},
        (None, "pods", None): {*READING, "create", "patch", "delete"},
        (None, "pods/status", None): {"patch"},
        (None, "events", None): {"create", "list"},
        (None, "configmaps", None): {"create", "delete"},
        (None, "secrets", None): {"create"},
        (None, "podgroups", None): {"get", "create", "delete"},
        (None, "workloads", None): {"get", "patch", "delete"},
        (None, "workloads/status", None): {"patch"},
        (None, "nodes", None): {"list", "watch"},
        (None, "resourceclaims", None): {"get"},
        (None, "resourceclaimtemplates", None): {"get", "create"},
        (None, "deviceclasses", None): {"get"},
        ("kube-node-lease", "leases", None): {"get"},
        ("own", "secrets", None): {"create"},
        ("own", "secrets", "trainshed-master-key"): {"get"},
        ("own", "leases", None): {"create"},
        ("own", "leases", "trainshed-leader"): {"get", "update"},
    }


def test_with_listed_namespaces_it_can_do_nothing_in_the_others(namespace):
    own, values = namespace.name, {"namespaces": ["default"], "rbac": {"readNodes": False}}
    with applied("templates/rbac.yaml", own, **values) as operator:
        wait_until(lambda: can(operator, "create", "pods", "default"))
        nobody = f"system:serviceaccount:{own}:nobody"
        assert rights(operator, "default") != rights(nobody, "default")
        for elsewhere in ("kube-public", "kube-node-lease"):
            assert rights(operator, elsewhere) == rights(nobody, elsewhere)
        assert not any(can(operator, v, "secrets", "default") for v in (*READING, *WRITING[1:]))
        assert not any(can(operator, verb, JOBS, "default") for verb in WRITING)
        assert not can(operator, "create", "pods", "default", "--subresource=exec")
        assert not can(operator, "create", "pods", own)


def test_it_can_take_its_own_lease_and_only_read_the_nodes(namespace):
    with applied("templates/rbac.yaml", namespace.name) as operator:
        wait_until(lambda: can(operator, "update", "leases/trainshed-leader", namespace.name))
        wait_until(lambda: can(operator, "get", "leases/node1", "kube-node-lease"))
        assert not can(operator, "update", "leases/another", namespace.name)
        assert not can(operator, "update", "leases/node1", "kube-node-lease")
        assert not can(operator, "get", "leases", "kube-system")
        assert not can(operator, "patch", "nodes", "default")


@pytest.mark.parametrize(("role", "writes"), [("view", False), ("edit", True), ("admin", True)])
def test_the_usual_roles_cover_jobs_but_never_their_status(namespace, role, writes):
    namespace.kubectl("create", "rolebinding", role, f"--clusterrole={role}", "--user=user")
    with applied("templates/user-roles.yaml", namespace.name):
        wait_until(lambda: can("user", "create" if writes else "get", JOBS, namespace.name))
        wait_until(lambda: all(can("user", verb, JOBS, namespace.name) for verb in READING))
        assert {can("user", verb, JOBS, namespace.name) for verb in WRITING} == {writes}
        assert can("user", "list", "trainruntimes", namespace.name)
        assert {can("user", verb, "trainruntimes", namespace.name) for verb in WRITING} == {writes}
        for others in ("clustertrainruntimes", "controllerrevisions"):
            assert not any(can("user", verb, others, namespace.name) for verb in WRITING)
        for verb in ("update", "patch"):
            assert not can("user", verb, JOBS, namespace.name, "--subresource=status")
