import copy
import dataclasses

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.unit.builders import make_job
from tests.unit.operator.workers.manifests.test_pod_manifest import KEYS, job_with, trainer_with
from trainshed_operator.api.status import ControllerStatus, Status
from trainshed_operator.workers.manifests import (
    merging,
    pod_defaults,
    pod_manifest,
    pod_revision,
    template,
)
from trainshed_operator.workers.manifests.settings import PodSettings

QUEUE = "kueue.x-k8s.io/queue-name"


def build(defaults, own=None, **spec):
    job = job_with(image="mine", podTemplate=own or {}, **spec)
    return pod_manifest.build(job, PodSettings(pod_defaults=defaults), 0, "job-0-0")


def started(job, chosen):
    """As the controller leaves it, and as the API server gives it back."""
    made_from = pod_revision.of(job, chosen, KEYS)
    controller = ControllerStatus(
        pod_defaults=made_from.pod_defaults, gpu_defaults=made_from.gpu_defaults
    )
    status = Status(attempt=1, image=made_from.image, controller=controller)
    return dataclasses.replace(job, status=Status.model_validate(status.to_json()))


def variables(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


def test_maps_merge_and_the_job_wins():
    defaults = {"spec": {"nodeSelector": {"a": "1", "b": "1", "c": "1"}, "runtimeClassName": "x"}}
    spec = build(defaults, {"spec": {"nodeSelector": {"b": "2", "c": None}}})["spec"]
    assert (spec["nodeSelector"], spec["runtimeClassName"]) == ({"a": "1", "b": "2"}, "x")


def test_variables_merge_by_name_and_may_build_on_the_defaults():
    secret = {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}
    defaults = trainer_with(env=[secret, *variables(A="1", B="1", PATH="/a")])
    own = trainer_with(env=variables(TOKEN="mine", PATH="$(PATH):/b"))
    env = template.trainer(build(defaults, own, env=variables(B="2")))["env"]
    assert env[:5] == variables(TOKEN="mine", A="1", B="2", PATH="/a") + variables(
        PATH="$(PATH):/b"
    )


def test_a_volume_or_a_mount_replaces_its_namesake_whole():
    defaults = trainer_with(volumeMounts=[{"name": "a", "mountPath": "/x", "readOnly": True}])
    defaults["spec"]["volumes"] = [{"name": "a", "emptyDir": {}}, {"name": "b", "emptyDir": {}}]
    own = trainer_with(volumeMounts=[{"name": "b", "mountPath": "/x"}])
    own["spec"]["volumes"] = [{"name": "b", "configMap": {"name": "c"}}]
    pod = build(defaults, own)
    assert pod["spec"]["volumes"][:2] == [defaults["spec"]["volumes"][0], *own["spec"]["volumes"]]
    mounts = [m for m in template.trainer(pod)["volumeMounts"] if m["mountPath"] == "/x"]
    assert mounts == [{"name": "b", "mountPath": "/x"}]


def test_tolerations_add_up_and_containers_merge_by_name():
    logs = {"name": "logs", "image": "shipper", "command": ["ship"], "args": ["all"]}
    defaults = {"spec": {"tolerations": [{"key": "a"}, {"key": "b"}], "containers": [logs]}}
    mine = {"name": "logs", "command": ["mine"]}
    spec = build(defaults, {"spec": {"tolerations": [{"key": "b"}], "containers": [mine]}})["spec"]
    assert spec["tolerations"] == [{"key": "a"}, {"key": "b"}]
    added = {"image": "shipper", "terminationMessagePolicy": "FallbackToLogsOnError"}
    assert spec["containers"][1:] == [mine | added]


def test_a_resource_that_the_job_names_loses_its_default_request_and_limit():
    amounts = {"cpu": "4", "memory": "1Gi", "ephemeral-storage": "1Gi"}
    defaults = trainer_with(resources={"requests": dict(amounts), "limits": dict(amounts)})
    own = trainer_with(resources={"limits": {"cpu": "1"}})
    pod = build(defaults, own, scalingConfig={"resourcesPerWorker": {"memory": "8Gi"}})
    assert template.trainer(pod)["resources"] == {
        "requests": {"memory": "8Gi", "ephemeral-storage": "1Gi"},
        "limits": {"cpu": "1", "ephemeral-storage": "1Gi"},
    }


def test_a_job_that_asks_for_root_is_not_bound_by_a_default_user():
    defaults = trainer_with(securityContext={"runAsUser": 5, "runAsNonRoot": True})
    pod = build(defaults, {"spec": {"securityContext": {"runAsUser": 0}}})
    assert template.trainer(pod)["securityContext"] == {}


def test_the_defaults_may_name_the_image():
    chosen = PodSettings(pod_defaults=trainer_with(image="ours"))
    assert pod_revision.of(make_job(), chosen, KEYS).image == "ours"
    assert pod_revision.of(make_job(image="mine"), chosen, KEYS).image == "mine"


def test_queues_see_the_defaults_unless_the_job_has_its_own():
    chosen = PodSettings(scheduler_name="gang", pod_defaults={"metadata": {"labels": {QUEUE: "a"}}})
    assert pod_defaults.for_queueing(make_job(), chosen).spec.pod_template == {
        "metadata": {"labels": {QUEUE: "a"}, "annotations": {}},
        "spec": {"schedulerName": "gang"},
    }
    own = job_with(podTemplate={"spec": {"schedulerName": "mine"}})
    pod = pod_manifest.build(dataclasses.replace(own, labels={QUEUE: "b"}), chosen, 0, "job-0-0")
    assert pod["spec"]["schedulerName"] == "mine"
    assert QUEUE not in pod["metadata"]["labels"]


def cluster_settings(name, user):
    defaults = trainer_with(env=variables(PROXY=f"http://u:{name}-password@proxy"))
    defaults["metadata"] = {"labels": {QUEUE: name, "cost": name}}
    defaults["spec"]["securityContext"] = {"runAsUser": user, "runAsGroup": None}
    return PodSettings(worker_image=name, scheduler_name=name, pod_defaults=defaults)


@pytest.mark.parametrize("before", [PodSettings(), cluster_settings("old", 5)])
@pytest.mark.parametrize("after", [PodSettings(), cluster_settings("new", 6)])
def test_new_settings_leave_a_started_job_its_pods_its_queue_and_its_user(before, after):
    job = started(make_job(), before)
    assert pod_revision.of(job, after, KEYS) == pod_revision.of(make_job(), before, KEYS)
    assert pod_defaults.for_queueing(job, after) == pod_defaults.for_queueing(job, before)
    assert "password" not in job.status.model_dump_json()

    def identity(pod):
        contexts = [part.get("securityContext") for part in (pod["spec"], template.trainer(pod))]
        return contexts, pod["spec"].get("schedulerName"), pod["metadata"]["labels"].get(QUEUE)

    first, replacement = (pod_manifest.build(job, s, 0, "job-0-0") for s in (before, after))
    assert identity(replacement) == identity(first)
    assert replacement["metadata"]["labels"].get("cost") == after.scheduler_name


def test_a_job_that_has_not_started_moves_to_the_new_queue():
    old, new = (pod_revision.of(make_job(), PodSettings(scheduler_name=n), KEYS) for n in "ab")
    assert old.hash != new.hash


def test_a_job_that_has_not_started_gets_new_pods_for_a_new_toleration():
    mended = PodSettings(pod_defaults={"spec": {"tolerations": [{"operator": "Exists"}]}})
    old, new = (pod_revision.of(make_job(), chosen, KEYS) for chosen in (PodSettings(), mended))
    assert old.hash != new.hash


def test_defaults_of_the_wrong_shape_are_refused_at_once():
    with pytest.raises(ValueError, match="in the pod defaults, containers must be a list"):
        PodSettings(pod_defaults={"spec": {"containers": "trainer"}})


KEYS_OF_PODS = st.sampled_from(["spec", "containers", "name", "env", "tolerations", "volumes"])
SHAPES = st.recursive(
    st.none() | st.sampled_from(["trainer", "a", 1]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS_OF_PODS, inner, max_size=3),
    max_leaves=8,
)
TEMPLATES = st.dictionaries(KEYS_OF_PODS, SHAPES, max_size=3)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(TEMPLATES, TEMPLATES)
def test_any_two_shapes_merge_and_neither_is_changed(lower, upper):
    copies = copy.deepcopy([lower, upper])
    both = merging.overlay(lower, upper)
    assert [lower, upper] == copies
    assert all(both[key] == value for key, value in upper.items() if isinstance(value, str | int))
    assert merging.overlay(lower, {}) == lower
