"""The chart and a torch job, from the two images that `make images` built and nothing else."""

import json

import pytest

from tests.deploy.tools import ROOT, SANDBOX, run
from tests.e2e.cluster import kubectl
from tests.platform import release

# Not the usual names, under which the sandbox has its stand-ins.
IMAGES = {name: f"localhost/built-{name}" for name in ("operator", "worker")}

pytestmark = pytest.mark.timeout(1200)

INSPECT = """
import importlib.util, os, sys

def inspect():
    with open("/proc/self/mountinfo") as table:
        mounts = [line.split()[4] for line in table]
    libraries = [n for n in ("ray", "torch", "trainshed_operator") if importlib.util.find_spec(n)]
    return {"mounts": mounts, "libraries": libraries, "python": sys.prefix, "user": os.getuid()}
"""
TRAIN = """
import getpass, json, pathlib, pwd
import inspection, ray.train, ray.train.torch, torch

def main():
    print("INSPECTED", json.dumps(inspection.inspect()))
    (pathlib.Path.home() / "cache").mkdir()
    x = torch.linspace(-1, 1, 64)[ray.train.get_context().get_world_rank() :: 2, None]
    model = ray.train.torch.prepare_model(torch.nn.Linear(1, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
    for _ in range(100):
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(x), 3 * x + 2)
        loss.backward()
        optimizer.step()
    ray.train.report({"loss": loss.item()})
    line = [round(parameter.item(), 2) for parameter in model.parameters()]
    return {"line": line, "name": pwd.getpwnam(getpass.getuser()).pw_name}
"""
INSTALL = """
import os, subprocess, zipfile

def main():
    wheel = "extra-1-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("extra.py", "")
        archive.writestr("extra-1.dist-info/METADATA", "Name: extra\\nVersion: 1")
        archive.writestr("extra-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
        archive.writestr("extra-1.dist-info/RECORD", "")
    subprocess.run(["pip", "install", "--no-index", wheel], check=True)
    import extra
    return [os.getuid(), extra.__file__.startswith("/opt/venv/")]
"""
COMPILE = """
import torch

def main():
    x = torch.arange(8.0)
    compiled = torch.compile(lambda x: (x * x + 1).sum(), fullgraph=True)
    return [compiled(x).item(), torch._inductor.metrics.generated_kernel_count > 0]
"""
# What Kubernetes and the operator put in a pod.
OWN_MOUNTS = (
    "/dev",
    "/etc/host",
    "/etc/resolv.conf",
    "/proc",
    "/run/secrets/",
    "/sys",
    "/trainshed/",
)


@pytest.fixture(scope="module")
def _installed(api):
    for name, repository in IMAGES.items():
        archive = ROOT / f"dist/images/{name}.tar"
        assert archive.exists(), "run `make images`"
        run(SANDBOX, "image", f"{repository}:1", archive)
    with release.installed(
        image={"repository": IMAGES["operator"], "tag": "1", "pullPolicy": "Never"},
        workerImage={"repository": IMAGES["worker"], "tag": "1"},
    ):
        yield


def assert_it_has_nothing_of_the_hosts(pod, seen):
    assert not any("hostPath" in volume for volume in pod["spec"]["volumes"])
    assert {path for path in seen["mounts"] if not path.startswith(OWN_MOUNTS)} <= {"/", "/tmp"}


@pytest.mark.usefixtures("_installed")
def test_the_operators_image_has_no_torch_or_ray():
    pod = release.operator_pods()[0]
    code = f"{INSPECT}\nimport json; print(json.dumps(inspect()))"
    inside = ["exec", "-n", release.SYSTEM, pod["metadata"]["name"], "--"]
    seen = json.loads(kubectl(*inside, "python3", "-c", code))
    assert (seen["libraries"], seen["python"]) == (["trainshed_operator"], "/opt/trainshed")
    assert seen["user"] == 65532
    assert_it_has_nothing_of_the_hosts(pod, seen)


@pytest.mark.usefixtures("_installed")
def test_two_nodes_train_with_torch_under_restricted_pod_security(namespace):
    release.enforce_restricted(namespace.name)
    job = release.plain_job(
        namespace,
        TRAIN,
        workers=2,
        files={"inspection.py": INSPECT},
        backendConfig=None,
        scalingConfig={"placementStrategy": "STRICT_SPREAD"},
    )
    status = job.wait(state="Finished", attempt=1, timeout=600)
    assert status["image"] == f"{IMAGES['worker']}:1"
    assert status["returnValue"] == {"line": [3, 2], "name": "trainer"}
    assert len(set(job.nodes())) == 2
    for pod in job.pods():
        log = job.logs(pod["metadata"]["name"])
        seen = json.loads(log.partition("INSPECTED")[2].splitlines()[0])
        assert (seen["libraries"], seen["python"]) == (["ray", "torch"], "/opt/venv")
        assert seen["user"] == 1000
        assert_it_has_nothing_of_the_hosts(pod, seen)


@pytest.mark.usefixtures("_installed")
def test_a_job_can_install_a_package_without_root(namespace):
    status = release.plain_job(namespace, INSTALL).wait(state="Finished", attempt=1)
    assert status["returnValue"] == [1000, True]


@pytest.mark.usefixtures("_installed")
def test_a_job_can_compile_a_model_without_root(namespace):
    status = release.plain_job(namespace, COMPILE).wait(state="Finished", attempt=1, timeout=600)
    assert status["returnValue"] == [148, True]
