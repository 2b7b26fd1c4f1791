"""Other operators' manifests, converted by the command and run as they come out."""

import json
import subprocess

import pytest

from tests.e2e.cluster import ROOT, Job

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


def convert(*arguments, stdin=None):
    command = ["trainshed", "convert", *arguments]
    return subprocess.run(command, input=stdin, capture_output=True, text=True, check=True).stdout


def run_pytorch_job(jobs, **container):
    container |= {
        "name": "pytorch",
        "resources": {"requests": {"cpu": "10m"}},
        "volumeMounts": [{"name": "shared", "mountPath": "/shared"}],
    }
    volume = {"name": "shared", "hostPath": {"path": str(jobs.shared)}}
    template = {"spec": {"containers": [container], "volumes": [volume]}}
    role = {"replicas": 1, "restartPolicy": "Never", "template": template}
    theirs = {
        "apiVersion": "kubeflow.org/v1",
        "kind": "PyTorchJob",
        "metadata": {"name": "moved"},
        "spec": {"pytorchReplicaSpecs": {"Master": role, "Worker": role}},
    }
    jobs.kubectl("apply", "-f", "-", stdin=convert("-", stdin=json.dumps(theirs)))
    assert Job(jobs, "moved").wait(state="Finished", timeout=280)["workers"] == 2
    return {path.name: path.read_text() for path in jobs.shared.glob("rank-*")}


def test_a_pytorch_job_trains(jobs):
    (jobs.shared / "train.py").write_text(ALL_REDUCE)
    weights = run_pytorch_job(
        jobs,
        image="localhost/trainshed-worker:0.1.0",
        command=["torchrun", "--nnodes=$(WORLD_SIZE)", "--nproc_per_node=1", "/shared/train.py"],
        args=["$(RATE)"],
        env=[{"name": "RATE", "value": "0.1"}],
    )
    assert weights == {"rank-0": "0.500", "rank-1": "0.500"}  # the mean of the ranks' targets


def test_variables_that_only_the_pod_knows_still_reach_the_arguments(jobs):
    program = "import sys; open(sys.argv[1], 'w').write('|'.join(sys.argv[2:]))"
    namespace = {"name": "SPACE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}}
    written = run_pytorch_job(
        jobs,
        image="localhost/trainshed-worker:0.1.0",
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
