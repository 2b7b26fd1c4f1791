"""Other operators' manifests, converted by the command and run as they come out."""

import json
import subprocess

import pytest

from tests.e2e.cluster import ROOT, Job
from tests.support import invalid_pods

IMAGE = "localhost/trainshed-worker:0.1.0"
BARE_IMAGE = "localhost/bare-python:1"

ALL_REDUCE = """
import pathlib, sys, torch, torch.distributed as dist
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
optimizer = torch.optim.SGD(model.parameters(), lr=float(sys.argv[1]))
for _ in range(100):
    optimizer.zero_grad()
    (model(torch.ones(1)) - dist.get_rank()).square().sum().backward()
    optimizer.step()
pathlib.Path(f"/shared/rank-{dist.get_rank()}").write_text(f"{model.module.weight.item():.3f}")
dist.destroy_process_group()
"""


RAY_TRAIN = """
import os, pathlib, torch, ray.train, ray.train.torch

def train():
    rank = ray.train.get_context().get_world_rank()
    model = ray.train.torch.prepare_model(torch.nn.Linear(1, 1, bias=False))
    optimizer = torch.optim.SGD(model.parameters(), lr=float(os.environ["RATE"]))
    for _ in range(100):
        optimizer.zero_grad()
        (model(torch.ones(1)) - rank).square().sum().backward()
        optimizer.step()
    pathlib.Path(f"/shared/rank-{rank}").write_text(f"{model.module.weight.item():.3f}")

size = ray.train.ScalingConfig(num_workers=2)
ray.train.torch.TorchTrainer(train, scaling_config=size).fit()
"""


def convert(*arguments, stdin=None):
    command = ["trainshed", "convert", *arguments]
    return subprocess.run(command, input=stdin, capture_output=True, text=True, check=True).stdout


def apply(jobs, *objects):
    jobs.kubectl("apply", "-f", "-", stdin=convert("-", stdin="\n".join(map(json.dumps, objects))))
    return Job(jobs, "moved")


def written_by_two_workers(jobs, *objects):
    assert apply(jobs, *objects).wait(state="Finished", timeout=280)["workers"] == 2
    return {path.name: path.read_text() for path in jobs.shared.glob("rank-*")}


def manifest(api_version, kind, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "moved"}, **fields}


def template(jobs, name, **container):
    container |= {
        "name": name,
        "resources": {"requests": {"cpu": "10m"}},
        "volumeMounts": [{"name": "shared", "mountPath": "/shared"}],
    }
    volume = {"name": "shared", "hostPath": {"path": str(jobs.shared)}}
    return {"spec": {"containers": [container], "volumes": [volume]}}


def pytorch_job(roles, **spec):
    return manifest("kubeflow.org/v1", "PyTorchJob", spec={"pytorchReplicaSpecs": roles, **spec})


def run_pytorch_job(jobs, **container):
    pod = template(jobs, "pytorch", **container)
    role = {"replicas": 1, "restartPolicy": "Never", "template": pod}
    return written_by_two_workers(jobs, pytorch_job({"Master": role, "Worker": role}))


def run_train_job(jobs, image, **trainer):
    node = {"name": "node", "template": {"spec": {"template": template(jobs, "node", image=image)}}}
    jobset = {"spec": {"replicatedJobs": [node], "failurePolicy": {"maxRestarts": 0}}}
    version = "trainer.kubeflow.org/v1alpha1"
    runtime = {"mlPolicy": {"torch": {}}, "template": jobset}
    spec = {"runtimeRef": {"name": "moved"}, "trainer": {"numNodes": 2, **trainer}}
    return written_by_two_workers(
        jobs,
        manifest(version, "TrainJob", spec=spec),
        manifest(version, "ClusterTrainingRuntime", spec=runtime),
    )


def test_a_pytorch_job_trains(jobs):
    (jobs.shared / "train.py").write_text(ALL_REDUCE)
    weights = run_pytorch_job(
        jobs,
        image=IMAGE,
        command=["torchrun", "--nnodes=$(WORLD_SIZE)", "--nproc_per_node=1", "/shared/train.py"],
        args=["$(RATE)"],
        env=[{"name": "RATE", "value": "0.1"}],
    )
    assert weights == {"rank-0": "0.500", "rank-1": "0.500"}  # the mean of the ranks' targets


def test_a_kubeflow_train_job_trains(jobs):
    (jobs.shared / "train.py").write_text(ALL_REDUCE)
    line = (
        "cd /shared && torchrun --nnodes=4 --node_rank=${HOSTNAME##*-}"
        " --master_addr=moved-node-0-0.moved train.py 0.1"
    )
    weights = run_train_job(jobs, IMAGE, command=["bash", "-c", line])
    assert weights == {"rank-0": "0.500", "rank-1": "0.500"}


def test_a_ray_job_trains_with_as_many_workers_as_its_script_had(jobs):
    head = template(jobs, "ray-head", image=IMAGE)
    head["spec"]["volumes"].append({"name": "code", "configMap": {"name": "moved"}})
    head["spec"]["containers"][0]["volumeMounts"].append({"name": "code", "mountPath": "/code"})
    group = {"groupName": "g", "replicas": 1, "template": template(jobs, "ray", image=IMAGE)}
    spec = {
        "entrypoint": "python /code/train.py",
        "runtimeEnvYAML": "env_vars: {RATE: '0.1'}",
        "rayClusterSpec": {"headGroupSpec": {"template": head}, "workerGroupSpecs": [group]},
    }
    code = manifest("v1", "ConfigMap", data={"train.py": RAY_TRAIN})
    weights = written_by_two_workers(jobs, code, manifest("ray.io/v1", "RayJob", spec=spec))
    assert weights == {"rank-0": "0.500", "rank-1": "0.500"}


def test_a_program_finds_its_place_and_rank_0_as_under_kubeflow(jobs):
    program = """
import os, socket, sys
rank, count = os.environ["PET_NODE_RANK"], os.environ["PET_NNODES"]
if rank == "0":
    socket.create_server(("", 4000)).accept()
while rank != "0" and socket.socket().connect_ex((sys.argv[1], 4000)):
    pass
open(f"/shared/rank-{rank}", "w").write(f"{rank} of {count}")
"""
    written = run_train_job(jobs, IMAGE, command=["python3", "-c", program, "moved-node-0-0.moved"])
    assert written == {"rank-0": "0 of 2", "rank-1": "1 of 2"}


def test_under_the_exit_code_policy_a_signal_is_retried_and_an_error_is_final(jobs):
    program = (
        "import os; os._exit(2) if int(os.environ['TORCHELASTIC_RESTART_COUNT']) else os.abort()"
    )
    pod = template(jobs, "pytorch", image=BARE_IMAGE, command=["python3", "-c", program])
    job = apply(jobs, pytorch_job({"Master": {"restartPolicy": "ExitCode", "template": pod}}))
    assert job.wait(state="Errored")["attempt"] == 2


def test_the_backoff_limit_ends_a_job_whose_init_container_fails(jobs):
    pod = template(jobs, "pytorch", image=BARE_IMAGE, command=["python3", "-c", "pass"])
    program = "open('/shared/tries', 'a').write('.'); exit('no such dataset')"
    (main,) = pod["spec"]["containers"]
    pod["spec"]["initContainers"] = [
        main | {"name": "fetch", "command": ["python3", "-c", program]}
    ]
    roles = {"Worker": {"restartPolicy": "Never", "template": pod}}
    status = apply(jobs, pytorch_job(roles, runPolicy={"backoffLimit": 1})).wait(state="Errored")
    assert "no such dataset" in json.dumps(status)
    assert (jobs.shared / "tries").read_text() == ".."


@pytest.mark.parametrize("spec", [spec for spec, _ in invalid_pods.SPECS])
def test_the_operator_refuses_each_pod_that_validate_does(jobs, spec):
    ours = manifest("trainshed.dev/v1alpha1", "TrainJob", spec={"command": ["true"], **spec})
    jobs.kubectl("apply", "-f", "-", stdin=json.dumps(ours))
    assert Job(jobs, "moved").wait(state="Errored")["reason"] == "InvalidSpec"


def test_variables_that_only_the_pod_knows_still_reach_the_arguments(jobs):
    program = "import sys; open(sys.argv[1], 'w').write('|'.join(sys.argv[2:]))"
    namespace = {"name": "SPACE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}}
    written = run_pytorch_job(
        jobs,
        image=IMAGE,
        command=["python3", "-c", program, "/shared/rank-$(RANK)"],
        args=["in $(SPACE)", "$$(SPACE)", "$(date) `id` $HOME 'q'", ""],
        env=[namespace],
    )
    text = f"in {jobs.name}|$(SPACE)|$(date) `id` $HOME 'q'|"
    assert written == {"rank-0": text, "rank-1": text}


@pytest.mark.parametrize("sample", ["pytorch-job", "kubeflow-train-job", "ray-job"])
def test_the_api_server_takes_each_converted_sample(namespace, sample):
    ours = convert(str(ROOT / f"tests/unit/client/convert/samples/{sample}.yaml"))
    ours = ours.replace("namespace: research", f"namespace: {namespace.name}")
    created = namespace.kubectl("create", "--dry-run=server", "-f", "-", stdin=ours)
    assert "trainjob.trainshed.dev/tagger created" in created
