"""GPUs by resource and by claim on the real scheduler, and pods that find theirs unfit.

No device exists. A node's driver is a libcuda.so.1 that only counts and names devices.
"""

import contextlib

import pytest

from tests.e2e.cluster import WAITER, wait_until
from tests.support import cuda_driver, dra_driver

DRA = "/apis/resource.k8s.io/v1"
NVIDIA, NETWORK = "gpu.nvidia.com", "nic.example.com"
NODES = ("node1", "node2")
CHECKED = [
    {"name": "TRAINSHED_GPU_CHECK", "value": "1"},
    {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
    {"name": "LD_LIBRARY_PATH", "value": "/shared/$(NODE)"},
]
TELL = """
import os, probe
from trainshed.backends import devices

def main():
    probe.note(f"gpus-{probe.rank()}", os.environ.get("CUDA_VISIBLE_DEVICES"))
    return devices.per_worker()
"""


@pytest.fixture(scope="module")
def _drivers(api):
    """Each node has two GPUs and a network card, which only claims can get."""
    classes = {NVIDIA: NVIDIA, "large": NVIDIA, NETWORK: NETWORK}
    with contextlib.ExitStack() as undo:

        def create(plural, name, spec):
            api.call("POST", f"{DRA}/{plural}", {"metadata": {"name": name}, "spec": spec})
            undo.callback(api.request, "DELETE", f"{DRA}/{plural}/{name}")

        for name, driver in classes.items():
            selector = {"cel": {"expression": f"device.driver == '{driver}'"}}
            create("deviceclasses", name, {"selectors": [selector]})
        for node in NODES:
            for driver, count in ((NVIDIA, 2), (NETWORK, 1)):
                wait_until(undo.enter_context(dra_driver.on_node(node, driver)).is_set)
                spec = {"driver": driver, "nodeName": node}
                spec["pool"] = {"name": node, "generation": 1, "resourceSliceCount": 1}
                spec["devices"] = [{"name": f"device-{index}"} for index in range(count)]
                create("resourceslices", f"{node}-{driver}", spec)
        yield


def allocated(namespace):
    """The drivers of the devices that each claim holds."""
    claims = namespace.api.call("GET", f"{DRA}/namespaces/{namespace.name}/resourceclaims")
    held = (claim["status"]["allocation"] for claim in claims["items"] if claim["status"])
    return sorted([each["driver"] for each in one["devices"]["results"]] for one in held)


def resources(job):
    return job.pods()[0]["spec"]["containers"][0]["resources"]


def claiming(jobs, name, template, **scaling):
    manifest = jobs.manifest(name, code=TELL, scalingConfig=scaling)
    pod = manifest["spec"]["podTemplate"]["spec"]
    pod["resourceClaims"] = [{"name": "own", "resourceClaimTemplateName": template}]
    pod["containers"][0]["resources"] = {"claims": [{"name": "own"}]}
    return jobs.apply(manifest)


def create_template(jobs, name, device_class, count):
    request = {"name": "some", "exactly": {"deviceClassName": device_class, "count": count}}
    body = {"metadata": {"name": name}, "spec": {"spec": {"devices": {"requests": [request]}}}}
    jobs.api.call("POST", f"{DRA}/namespaces/{jobs.name}/resourceclaimtemplates", body)


@pytest.mark.usefixtures("_drivers")
def test_the_clusters_device_class_serves_a_job_to_its_end(stopped_operator, namespace):
    small = ("--cpu-per-gpu=50m", "--memory-per-gpu=64Mi")
    stopped_operator.start("--gpu-device-class", NVIDIA, *small)
    for node in NODES:
        cuda_driver.build(namespace.shared / node, count=2)
    scaling = {"useGpu": True, "workersPerPod": 2, "resourcesPerWorker": None}
    job = namespace.submit(code=WAITER, workers=4, scalingConfig=scaling, env=CHECKED)
    namespace.note("start-3-1")
    expected = {
        "requests": {"cpu": "100m", "memory": "128Mi"},
        "claims": [{"name": "trainshed-gpus"}],
    }
    assert resources(job) == expected
    assert allocated(namespace) == [[NVIDIA, NVIDIA]] * 2
    assert job.logs().count("the GPUs work: 2 of NVIDIA L4") == 2

    stopped_operator.start("--memory-per-gpu=1Ti")  # a running job keeps what it started with
    namespace.kubectl("delete", "pod", job.pod_names()[1], "--grace-period=1")
    namespace.note("start-3-2")
    assert [pod["spec"]["containers"][0]["resources"] for pod in job.pods()] == [expected] * 2
    namespace.signal("finish")
    job.wait(state="Finished")
    wait_until(lambda: not allocated(namespace))


@pytest.mark.usefixtures("_drivers")
def test_a_jobs_own_claims_count_only_if_they_are_for_gpus(gpus, jobs):
    job = claiming(jobs, "own", "two", useGpu=True, numWorkers=2, workersPerPod=2)
    job.wait_for_message("aiting for the ResourceClaimTemplate two")
    create_template(jobs, "two", "large", 2)
    assert job.wait(state="Finished")["returnValue"] == 1
    assert [jobs.note(f"gpus-{rank}") for rank in (0, 1)] == ["0", "1"]
    assert "limits" not in resources(job)

    gpus.advertise(node1=1)
    create_template(jobs, "card", NETWORK, 1)
    job = claiming(jobs, "networked", "card", useGpu=True)
    assert job.wait(state="Finished")["returnValue"] == 1
    assert resources(job)["limits"] == {"nvidia.com/gpu": "1"}


@pytest.mark.usefixtures("_drivers")
def test_a_partial_group_gives_its_claims_up_to_an_older_job(jobs):
    scaling = {"useGpu": True, "gpuDeviceClass": NVIDIA}
    old = jobs.submit("old", workers=2, scalingConfig=scaling | {"labelSelector": {"no": "node"}})
    old.wait_for_message("node affinity/selector")
    young = jobs.submit("young", workers=5, scalingConfig=scaling)
    young.wait_for_message("4 of 5 pods ready")
    old.edit(scalingConfig={"labelSelector": None})
    old.wait(state="Finished")
    assert young.status["lastFailure"]["reason"] == "GaveWay"


def test_a_pod_moves_off_a_node_whose_driver_fails(gpus, jobs):
    cuda_driver.build(jobs.shared / "node1", error=cuda_driver.NO_DEVICE)
    cuda_driver.build(jobs.shared / "node2")
    gpus.advertise(node1=1)
    job = jobs.submit(code=WAITER, scalingConfig={"useGpu": True}, env=CHECKED)
    status = job.wait(lambda status: status.get("avoidedNodes"))
    assert status["lastFailure"]["reason"] == "GpuUnusable"
    assert "cuInit returned CUDA_ERROR_NO_DEVICE" in status["avoidedNodes"][0]["reason"]
    assert not list(jobs.shared.glob("start-*"))

    gpus.advertise(node2=1)
    jobs.signal("finish")
    status = job.wait(state="Finished")
    assert job.nodes() == ["node2"]
    assert status["failures"] == {"worker": 0, "controller": 1, "preemption": 0}


def test_a_cpu_build_of_torch_ends_the_job_before_its_script_starts(gpus, jobs):
    cuda_driver.build(jobs.shared / "node1")
    gpus.advertise(node1=1)
    job = jobs.submit(
        image=None,
        command=["sh", "-c", "touch /shared/started"],
        scalingConfig={"useGpu": True},
        runConfig={"failureConfig": {"maxFailures": 3}},
        env=CHECKED,
    )
    status = job.wait(state="Errored", reason="GpuUnsupported", attempt=1)
    assert "+cpu is built for CPUs only" in status["message"]
    assert not (jobs.shared / "started").exists()


def test_nccl_gets_the_interface_of_a_pod_on_the_hosts_network(gpus, jobs):
    gpus.advertise(node1=1)
    code = (
        "import os\ndef main(): return [os.environ[f'{n}_SOCKET_IFNAME'] for n in ('NCCL', 'GLOO')]"
    )
    template = {"spec": {"hostNetwork": True}}
    job = jobs.submit(code=code, scalingConfig={"useGpu": True}, podTemplate=template)
    nccl, gloo = job.wait(state="Finished")["returnValue"]
    assert nccl == f"={gloo}"
