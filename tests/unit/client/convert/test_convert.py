import copy
import json
import pathlib
import random

import pytest
import yaml
from typer.testing import CliRunner

from tests.e2e.cluster import merged
from trainshed_client import convert, manifests
from trainshed_client.cli.commands import offline
from trainshed_client.documents import reading
from trainshed_client.documents.problems import dotted

SAMPLES = pathlib.Path(__file__).parent / "samples"
GPUS = {"limits": {"nvidia.com/gpu": 8}}


def sample(name):
    return [document.value for document in reading.read(str(SAMPLES / f"{name}.yaml")).documents]


def converted(*objects):
    text = "\n".join(map(json.dumps, objects))
    return convert.convert(reading.parse(text.encode(), "theirs.yaml").documents)


def spec_and_notes(*objects):
    result = converted(*objects)
    assert result.errors == []
    return result.objects[0]["spec"], {dotted(note.path): note.message for note in result.notes}


def pytorch_job(command, spec=None, **container):
    pod = {"containers": [{"name": "pytorch", "image": "i", "command": command, **container}]}
    workers = {"replicas": 2, "restartPolicy": "Never", "template": {"spec": pod}}
    spec = merged({"pytorchReplicaSpecs": {"Worker": workers}}, spec or {})
    head = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "metadata": {"name": "a"}}
    return head | {"spec": spec}


def test_a_pytorch_job():
    spec, notes = spec_and_notes(*sample("pytorch-job"))
    assert spec == yaml.safe_load("""
        image: example.com/tagger:7
        command: [torchrun, tag.py, --rate=0.01]
        env: [{name: RATE, value: "0.01"}]
        scalingConfig: {numWorkers: 12, workersPerPod: 4, useGpu: true}
        runConfig: {failureConfig: {maxFailures: 3}}
        activeDeadlineSeconds: 7200
        ttlSecondsAfterFinished: 600
        podTemplate:
          spec:
            priorityClassName: batch
            volumes: [{name: corpus, persistentVolumeClaim: {claimName: corpus}}]
            containers:
              - name: trainer
                resources: {requests: {cpu: 8}, limits: {nvidia.com/gpu: 4, memory: 64Gi}}
                volumeMounts: [{name: corpus, mountPath: /corpus}]
    """)
    assert {field for field, note in notes.items() if note.startswith("not carried over")} == {
        "spec.runPolicy.cleanPodPolicy",
        "spec.runPolicy.schedulingPolicy.minAvailable",
        "spec.pytorchReplicaSpecs.Master.template.spec.nodeSelector",
    }


@pytest.mark.parametrize(
    ("theirs", "command", "launch", "size"),
    [
        (pytorch_job(["python", "a.py"], resources=GPUS), ["python", "a.py"], None, (2, None)),
        (pytorch_job(["torchrun", "a.py"], resources=GPUS), ["torchrun", "a.py"], None, (16, 8)),
        (
            pytorch_job(["torchrun", "--nproc-per-node", "2", "-m", "a"], {"nprocPerNode": "4"}),
            ["torchrun", "--module", "a"],
            None,
            (4, 2),
        ),
        (
            pytorch_job(
                ["sh", "-c", "torchrun --nnodes $WORLD_SIZE --node_rank ${RANK} a.py"],
                resources=GPUS,
            ),
            ["sh", "-c", "torchrun --nnodes $NNODES --node_rank ${NODE_RANK} a.py"],
            "PerPod",
            (16, 8),
        ),
        (pytorch_job(["./go.sh"], {"nprocPerNode": "2"}), ["./go.sh"], "PerPod", (4, 2)),
        (
            pytorch_job(["torchrun", "a.py", "it's $(RANK)"]),
            ["sh", "-c", "exec python3 a.py 'it'\"'\"'s '\"${NODE_RANK}\""],
            None,
            (2, None),
        ),
        (
            pytorch_job(["python", "a.py", "$(PET_NNODES)"]),
            ["sh", "-c", 'exec python a.py "${PET_NNODES}"'],
            None,
            (2, None),
        ),
        (pytorch_job(["deepspeed", "a.py"]), ["deepspeed", "a.py"], "PerPod", (2, None)),
        *(
            (pytorch_job(words, resources=GPUS), words, None, (2, None))
            for words in (
                ["python", "a.py", "--deepspeed", "ds.json"],
                ["sh", "-c", "python a.py --strategy deepspeed"],
            )
        ),
    ],
)
def test_a_command_starts_as_many_processes_as_it_did(theirs, command, launch, size):
    spec, _ = spec_and_notes(theirs)
    scaling = spec["scalingConfig"]
    assert (spec["command"], spec.get("launch")) == (command, launch)
    assert (scaling["numWorkers"], scaling.get("workersPerPod")) == size


def test_an_elastic_policy():
    policy = {
        "minReplicas": 1,
        "maxReplicas": 3,
        "maxRestarts": 5,
        "nProcPerNode": 2,
        "rdzvPort": 1,
    }
    spec, notes = spec_and_notes(pytorch_job(["torchrun", "a.py"], {"elasticPolicy": policy}))
    assert spec["scalingConfig"] == {"minWorkers": 2, "maxWorkers": 4, "workersPerPod": 2}
    assert spec["runConfig"] == {"failureConfig": {"maxFailures": 5}}
    assert "rendezvous" in notes["spec.elasticPolicy.rdzvPort"]
    assert "maxWorkers: 6" in notes["spec.elasticPolicy.maxReplicas"]


def test_a_kubeflow_train_job_is_laid_over_its_runtime():
    spec, notes = spec_and_notes(*sample("kubeflow-train-job"))
    assert spec == yaml.safe_load("""
        image: example.com/torch:2
        command: [torchrun, tag.py, --epochs=2]
        env: [{name: LEVEL, value: debug}, {name: TEAM, value: research}]
        scalingConfig: {numWorkers: 6, workersPerPod: 2, useGpu: true}
        runConfig: {failureConfig: {maxFailures: 2}}
        podTemplate:
          spec:
            nodeSelector: {pool: spot}
            volumes: [{name: cache, emptyDir: {}}]
            containers:
              - name: trainer
                resources: {limits: {nvidia.com/gpu: 2}}
                volumeMounts: [{name: cache, mountPath: /cache}]
    """)
    assert {"spec.initializer", "spec.template.spec.replicatedJobs[0]"} < notes.keys()


@pytest.mark.parametrize(
    ("field", "change"),
    [
        ("podSpecOverrides", {"serviceAccountName": "me"}),
        ("podTemplateOverrides", {"spec": {"serviceAccountName": "me"}}),
    ],
)
def test_older_overrides_and_a_runtime_that_is_not_in_the_input(field, change):
    theirs, _ = sample("kubeflow-train-job")
    theirs["spec"]["trainer"]["command"] = ["bash", "-c", "torchrun tag.py"]
    theirs["spec"][field] = [
        change | {"targetJobs": [{"name": name}]} for name in ("node", "other")
    ]
    spec, notes = spec_and_notes(theirs)
    assert (spec["launch"], spec["podTemplate"]["spec"]["serviceAccountName"]) == ("PerPod", "me")
    assert "is not in the input" in notes["spec.runtimeRef"]
    assert f"spec.{field}[1]" in notes


def test_a_ray_job_follows_its_gpu_group_and_gets_the_heads_files():
    theirs, code = sample("ray-job")
    spec, notes = spec_and_notes(theirs)
    assert spec["command"] == ["python", "/code/tag.py", "--title", "first try"]
    assert spec["scalingConfig"] == {"numWorkers": 4, "workersPerPod": 2, "useGpu": True}
    assert spec["env"] == [{"name": "LEVEL", "value": "debug"}]
    (trainer,) = spec["podTemplate"]["spec"]["containers"]
    assert trainer.keys() == {"name", "resources", "volumeMounts"}
    assert spec["dependencies"] == {"pip": ["seqeval"]}
    assert "spec.rayClusterSpec.workerGroupSpecs[0]" in notes
    assert converted(theirs, code).objects[1] == code

    theirs["spec"]["entrypoint"] = "cd /code && python tag.py"
    assert spec_and_notes(theirs)[0]["command"] == ["bash", "-c", "cd /code && python tag.py"]

    archive = "https://git.example.com/team/tag/archive/refs/heads/main.zip"
    theirs["spec"]["runtimeEnvYAML"] = f"working_dir: {archive}\npip: requirements.txt"
    spec, _ = spec_and_notes(theirs)
    assert spec["code"] == {"git": {"url": "https://git.example.com/team/tag", "revision": "main"}}
    assert spec["dependencies"] == {"requirements": "requirements.txt"}


def places(value, path=()):
    children = value.items() if isinstance(value, dict) else enumerate(value)
    for step, child in children:
        yield value, step, (*path, step)
        if isinstance(child, dict | list):
            yield from places(child, (*path, step))


@pytest.mark.parametrize("name", ["pytorch-job", "kubeflow-train-job", "ray-job"])
def test_no_field_is_dropped_in_silence(name):
    """A field added anywhere is named, itself or within a larger part, or else is in the output."""
    objects = sample(name)
    for parent, step, path in list(places(objects)):
        if isinstance(parent[step], dict):
            parent[step]["novel"] = "x"
            result, field = converted(*objects), (*path[1:], "novel")
            named = any(note.path and field[: len(note.path)] == note.path for note in result.notes)
            kept = "novel" in json.dumps([result.objects, result.errors])
            assert named or kept, field
            del parent[step]["novel"]


@pytest.mark.parametrize("name", ["pytorch-job", "kubeflow-train-job", "ray-job"])
def test_a_damaged_source_gives_an_error_or_a_valid_job(name):
    chance, original = random.Random(0), sample(name)
    for _ in range(40):
        objects = copy.deepcopy(original)
        parent, step, _ = chance.choice(list(places(objects)))
        parent[step] = chance.choice([None, "", "x", 0, -1, True, [], {}, [None], [1], {"a": 1}])
        result = converted(*objects)
        if not result.errors:
            manifests.check(result.objects[0])


def test_the_command_prints_manifests_apart_from_notes_and_nothing_after_an_error():
    def run(theirs, *flags):
        return CliRunner().invoke(offline.app, ["convert", "-", *flags], input=json.dumps(theirs))

    theirs = pytorch_job(None, {"runPolicy": {"managedBy": "x"}}, args=["--lr=1"])
    refused = run(theirs)
    assert (refused.exit_code, refused.stdout) == (1, "")
    assert "--entrypoint" in refused.stderr
    done = run(theirs, "--entrypoint", "python 'my job.py'")
    assert yaml.safe_load(done.stdout)["spec"]["command"] == ["python", "my job.py", "--lr=1"]
    assert (done.exit_code, done.stderr) == (
        0,
        "<stdin>:1: spec.runPolicy.managedBy: not carried over\n"
        "<stdin>:1: this PyTorchJob names no cpu, so each pod now requests 1, or the cluster's"
        " default\n",
    )
    assert "found no PyTorchJob" in run({"apiVersion": "v1", "kind": "Pod"}).stderr


def test_variables_that_are_not_set_here_are_named():
    spawning = converted(pytorch_job(["python", "a.py"], {"nprocPerNode": "4"}))
    assert any("NODE_RANK for RANK" in note.message for note in spawning.notes)
    (error,) = converted(pytorch_job(["python", "a.py", "$(PET_RDZV_ID)"])).errors
    assert "$(PET_RDZV_ID), which is not set here" in error


@pytest.mark.parametrize(
    ("ttl", "shuts_down", "ours"), [(60, True, 60), (60, False, None), (0, True, None)]
)
def test_a_ray_jobs_logs_go_only_if_it_asked_for_that(ttl, shuts_down, ours):
    theirs, _ = sample("ray-job")
    theirs["spec"] |= {"ttlSecondsAfterFinished": ttl, "shutdownAfterJobFinishes": shuts_down}
    assert spec_and_notes(theirs)[0].get("ttlSecondsAfterFinished") == ours


@pytest.mark.parametrize(
    "change", [{"image": "example.com/gpu-ray:2"}, {"resources": {"limits": {"nvidia.com/gpu": 0}}}]
)
def test_a_ray_group_that_only_mentions_gpus_is_not_taken_for_the_gpu_group(change):
    theirs, _ = sample("ray-job")
    loaders, _ = theirs["spec"]["rayClusterSpec"]["workerGroupSpecs"]
    loaders["template"]["spec"]["containers"][0] |= change
    spec, _ = spec_and_notes(theirs)
    assert spec["scalingConfig"] == {"numWorkers": 4, "workersPerPod": 2, "useGpu": True}


def test_a_value_reaches_the_command_as_the_kubelet_gave_it():
    theirs = pytorch_job(["python", "a.py", "$(UNIT)"], env=[{"name": "UNIT", "value": "US$$"}])
    assert spec_and_notes(theirs)[0]["command"] == ["python", "a.py", "US$"]
