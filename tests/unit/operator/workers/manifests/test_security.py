"""Who the workers run as. tests/platform has a real API server judge the same pods."""

import pytest

from tests.unit.operator.workers.manifests.test_pod_manifest import job_with, trainer_with
from trainshed_operator.workers.manifests import pod_manifest, security, template
from trainshed_operator.workers.manifests.settings import PodSettings


def build(defaults=None, **spec):
    chosen = PodSettings(pod_defaults=defaults or {})
    return pod_manifest.build(job_with(**spec), chosen, 0, "job-0-0")


def environment(pod):
    return {variable["name"]: variable.get("value") for variable in template.trainer(pod)["env"]}


def test_the_default_image_has_a_user_with_a_name_and_a_home():
    pod = build()
    assert (security.setting(pod, "runAsUser"), security.setting(pod, "fsGroup")) == (1000, 1000)
    assert environment(pod).items() >= {"HOME": security.HOME, "USER": "trainer"}.items()
    assert template.trainer(security.restrict_all(pod)) == template.trainer(pod)


def test_the_jobs_own_home_is_kept():
    assert environment(build(env=[{"name": "HOME", "value": "/data"}]))["HOME"] == "/data"


@pytest.mark.parametrize(
    "chosen",
    [
        {"spec": {"securityContext": {"supplementalGroups": [5]}}},
        trainer_with(securityContext={"capabilities": {"add": ["IPC_LOCK"]}}),
        {"spec": {"hostNetwork": True}},
        {"spec": {"hostIPC": True}},
        {"spec": {"volumes": [{"name": "data", "hostPath": {"path": "/data"}}]}},
        {"spec": {"volumes": [{"name": "data", "nfs": {"server": "nas", "path": "/"}}]}},
        {"spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "a"}}]}},
        {"spec": {"volumes": [{"name": "data", "csi": {"driver": "a"}}]}},
        trainer_with(ports=[{"containerPort": 80, "hostPort": 80}]),
    ],
)
def test_a_template_that_chooses_or_may_need_root_keeps_it(chosen):
    for pod in (build(podTemplate=chosen), build(defaults=chosen)):
        assert not security.setting(pod, "runAsUser")
        assert not security.setting(pod, "runAsNonRoot")
        assert "HOME" not in environment(pod)


@pytest.mark.parametrize(
    ("path", "user"), [("pvc://claim/runs", None), ("/runs", None), ("s3://bucket/runs", 1000)]
)
def test_a_run_in_a_directory_keeps_root_until_a_namespace_refuses(path, user):
    pod = build(runConfig={"storagePath": path})
    assert security.setting(pod, "runAsUser") == user
    assert security.setting(security.restrict_all(pod), "runAsUser") == 1000


@pytest.mark.parametrize("spec", [{"image": "mine"}, {"podTemplate": trainer_with(image="mine")}])
def test_a_users_image_is_left_alone(spec):
    pod = build(**spec)
    assert "securityContext" not in pod["spec"] | template.trainer(pod)
    assert "HOME" not in environment(pod)


def test_a_sidecar_is_restricted_only_when_it_must_be():
    pod = build(podTemplate={"spec": {"initContainers": [{"name": "side", "image": "mine"}]}})
    for manifest, user in [(pod, None), (security.restrict_all(pod), 1000)]:
        assert security.setting(manifest, "runAsUser", *manifest["spec"]["initContainers"]) == user


def test_restricting_keeps_what_the_template_chose():
    own = trainer_with(securityContext={"capabilities": {"add": ["NET_BIND_SERVICE"]}})
    own["spec"]["securityContext"] = {"runAsUser": 7}
    pod = security.restrict_all(build(image="mine", podTemplate=own))
    assert security.setting(pod, "runAsUser") == 7
    assert security.setting(pod, "capabilities") == {"add": ["NET_BIND_SERVICE"], "drop": ["ALL"]}
    assert "HOME" not in environment(pod)


def test_the_default_image_starts_for_a_template_that_only_forbids_root():
    pod = build(podTemplate={"spec": {"securityContext": {"runAsNonRoot": True}}})
    assert security.setting(pod, "runAsUser") == 1000
