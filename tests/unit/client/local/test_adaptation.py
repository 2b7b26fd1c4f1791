import pathlib

import pytest

from trainshed_client.errors import TrainshedError
from trainshed_client.local import adaptation, host, overrides
from trainshed_operator.api.job import TrainJob
from trainshed_operator.api.spec import Spec
from trainshed_operator.api.status import Status
from trainshed_operator.workers.manifests.template import InvalidJobError


def adapt(*, labels=None, gpus=(), any_size=False, **spec):
    job = TrainJob(
        name="job",
        namespace="default",
        uid="uid",
        labels=labels or {},
        spec=Spec.model_validate({"command": ["true"], **spec}),
        status=Status(),
    )
    machine = host.Host(python="/env/bin/python3", variables={"TOKEN": "own"}, cpus=4, gpus=gpus)
    return adaptation.adapt(job, machine, pathlib.Path("/volumes"), any_size=any_size)


def mounting(**mount):
    volumes = [{"name": "disk", "persistentVolumeClaim": {"claimName": "claim"}}]
    trainer = {"name": "trainer", "volumeMounts": [{"mountPath": "/mnt", **mount}]}
    return {"spec": {"volumes": volumes, "containers": [trainer]}}


def test_a_plain_job_has_nothing_to_excuse():
    assert adapt().notes == ["running job on this machine, with /env/bin/python3"]


def test_all_that_cannot_be_honoured_is_named():
    adapted = adapt(
        labels={"kueue.x-k8s.io/queue-name": "team"},
        image="example.com/train:1",
        suspend=True,
        podTemplate=mounting(name="disk"),
        env=[{"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}],
        scalingConfig={"resourcesPerWorker": {"memory": "1Gi"}, "labelSelector": {"a": "b"}},
    )
    said = "\n".join(adapted.notes)
    words = ("image", "resourcesPerWorker", "labelSelector", "podTemplate", "valueFrom", "kueue")
    assert [word for word in (*words, "suspend") if f"not honoured: {word}" not in said] == []
    assert not adapted.job.spec.suspend


@pytest.mark.parametrize(
    ("path", "mount", "here"),
    [
        ("pvc://claim", {}, "/volumes/claim"),
        ("pvc://claim//etc", {}, "/volumes/claim/etc"),
        ("/mnt/runs", {"name": "disk"}, "/volumes/claim/runs"),
        ("/mnt/runs", {"name": "scratch", "subPath": "a"}, "/volumes/scratch/a/runs"),
        ("/mnt2/runs", {"name": "disk"}, "/mnt2/runs"),
        ("s3://bucket/runs", {"name": "disk"}, "s3://bucket/runs"),
    ],
)
def test_volumes_become_directories(path, mount, here):
    adapted = adapt(runConfig={"storagePath": path}, podTemplate=mounting(**mount))
    assert adapted.job.spec.run_config.storage_path == here


def test_no_path_leads_out_of_the_volumes():
    with pytest.raises(InvalidJobError, match="leads out"):
        adapt(runConfig={"storagePath": "/mnt"}, podTemplate=mounting(name="a", subPath="../.."))


def test_variables_expand_as_in_a_pod():
    env = [
        {"name": "TOKEN", "valueFrom": {"secretKeyRef": {}}},
        {"name": "ABSENT", "valueFrom": {"secretKeyRef": {}}},
        {"name": "A", "value": "$(TOKEN) $$(TOKEN) $(ABSENT) $(B) $HOME"},
        {"name": "B"},
    ]
    variables = adapt(env=env).variables
    assert (variables["A"], variables["B"]) == ("own $(TOKEN) $(ABSENT) $(B) $HOME", "")
    assert "ABSENT" not in variables


@pytest.mark.parametrize(
    ("scaling", "workers"),
    [({}, 4), ({"minWorkers": 6}, 6), ({"maxWorkers": 2}, 2), ({"useGpu": True}, 3)],
)
def test_an_elastic_job_takes_the_size_that_fits(scaling, workers):
    elastic = {"minWorkers": 1, "maxWorkers": 64} | scaling
    fitted = adapt(scalingConfig=elastic, gpus=("0", "1", "2")).job.spec.scaling_config
    assert (fitted.min_workers, fitted.max_workers) == (workers, workers)


def test_workers_count_with_the_cpus_that_they_get_in_a_cluster():
    paired = {"minWorkers": 2, "maxWorkers": 64, "workersPerPod": 2}
    assert adapt(scalingConfig=paired).job.spec.scaling_config.max_workers == 4
    on_gpu = adapt(scalingConfig={"useGpu": True}, gpus=("0",))
    assert on_gpu.trainer["resources"]["requests"]["cpu"] == "2"


def test_a_huge_job_starts_only_if_its_size_was_typed():
    with pytest.raises(TrainshedError, match="512 workers and this machine 4 CPUs"):
        adapt(scalingConfig={"numWorkers": 512})
    assert adapt(scalingConfig={"numWorkers": 512}, any_size=True).gpus_per_pod == 0


def test_the_flags_cut_a_job_down():
    scaling = {"minWorkers": 8, "maxWorkers": 64, "workersPerPod": 8, "useGpu": True}
    scaling["resourcesPerWorker"] = {"GPU": 1, "CPU": 2}
    job = {"spec": {"scalingConfig": scaling, "backendConfig": {"backend": "nccl"}}}
    assert overrides.apply(job, workers=2, no_gpu=True)["spec"] == {
        "scalingConfig": {"numWorkers": 2, "workersPerPod": 2, "resourcesPerWorker": {"CPU": 2}},
        "backendConfig": {},
    }


def program(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


def test_which_python_trains(tmp_path):
    system, active, own = (program(tmp_path / n / "bin/python3") for n in ("usr", "active", "own"))
    for name in ("active", "own"):
        (tmp_path / name / "pyvenv.cfg").touch()
    assert host.find_python(f"{tmp_path}/active/bin", tmp_path / "own") == active
    assert host.find_python(f"{tmp_path}/usr/bin", tmp_path / "own") == own
    (tmp_path / "own/pipx_metadata.json").touch()
    assert host.find_python(f"{tmp_path}/usr/bin", tmp_path / "own") == system


def test_which_gpus_are_visible(tmp_path):
    variables = {"PATH": str(tmp_path)}
    assert host.visible_gpus(variables) == ()
    program(tmp_path / "nvidia-smi", "echo GPU-aa; echo GPU-bb")
    assert host.visible_gpus(variables) == ("GPU-aa", "GPU-bb")
    for listed, names in {"": (), "2, 0": ("2", "0"), "1,-1,3": ("1",)}.items():
        assert host.visible_gpus(variables | {"CUDA_VISIBLE_DEVICES": listed}) == names


@pytest.mark.parametrize(
    ("workers", "no_gpu", "gpus"), [(None, False, 8), (3, False, 6), (3, True, 0)]
)
def test_gpus_in_the_template_count_and_follow_the_flags(workers, no_gpu, gpus):
    trainer = {"name": "trainer", "resources": {"limits": {"nvidia.com/gpu": "8"}}}
    spec = {
        "scalingConfig": {"numWorkers": 4, "workersPerPod": 4, "useGpu": True},
        "podTemplate": {"spec": {"containers": [trainer]}},
    }
    spec = overrides.apply({"spec": spec}, workers=workers, no_gpu=no_gpu)["spec"]
    assert adapt(gpus=tuple("01234567"), **spec).gpus_per_pod == gpus


def test_gpus_are_looked_for_without_use_gpu_too():
    for resources, needs in (({"nvidia.com/gpu": 1}, True), ({"CPU": 1}, False)):
        spec = Spec.model_validate({"scalingConfig": {"resourcesPerWorker": resources}})
        assert adaptation.may_need_gpus(spec) is needs


@pytest.mark.parametrize(
    ("storage", "files", "default"),
    [
        (None, {"a.py": ""}, "/volumes/default"),
        ("default", {}, "/volumes/default"),
        (None, {}, None),
        ("none", {"a.py": ""}, None),
        ("s3://bucket", {"a.py": ""}, None),
    ],
)
def test_a_directory_stands_for_the_default_storage(storage, files, default):
    adapted = adapt(files=files, runConfig={"storagePath": storage})
    assert adapted.default_storage == default
    assert adapted.job.spec.run_config.storage_path == storage
