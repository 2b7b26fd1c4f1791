import contextlib
import os
from pathlib import Path

import pytest
import yaml

from tests.e2e.cluster import JOBS, wait_until
from tests.e2e.conftest import api, jobs, namespace, operator, operator_process, stopped_operator
from tests.schedulers.real_kueue import SLOT, Controller, RealKueue
from tests.support.kueue_model import NODES, KueueModel
from tests.support.scheduler_apis import installed

__all__ = ["api", "jobs", "namespace", "operator", "operator_process", "stopped_operator"]

NEEDED = (
    "workloads.kueue.x-k8s.io",
    "podgroups.scheduling.volcano.sh",
    "podgroups.scheduling.x-k8s.io",
    "podgroups.scheduling.run.ai",
)


@pytest.fixture(scope="module")
def upstream_crds(api):
    directory = os.getenv("UPSTREAM_CRDS")
    if not directory:
        pytest.exit("run these tests with `make test-schedulers UPSTREAM_CRDS=DIR`", returncode=1)
    found = {
        document["metadata"]["name"]: document
        for path in sorted(Path(directory).glob("*.yaml"))
        for document in yaml.load_all(path.read_text(), yaml.CSafeLoader)
        if document and document.get("kind") == "CustomResourceDefinition"
    }
    if missing := [name for name in NEEDED if name not in found]:
        pytest.exit(f"no *.yaml in {directory} defines {', '.join(missing)}", returncode=1)
    with contextlib.ExitStack() as stack:
        for name in NEEDED:
            stack.enter_context(installed(found[name]))
        yield


@pytest.fixture(scope="module")
def kueue_controller(upstream_crds, tmp_path_factory):
    """The real one, if the caller provides it."""
    binary, manifests = os.getenv("KUEUE_BINARY"), os.getenv("KUEUE_MANIFESTS")
    if not (binary or manifests):
        yield None
        return
    if not (binary and manifests and os.access(binary, os.X_OK) and Path(manifests).exists()):
        pytest.exit("KUEUE_BINARY must name a program, and KUEUE_MANIFESTS its files", returncode=1)
    with Controller(binary, Path(manifests), tmp_path_factory.mktemp("kueue")) as controller:
        yield controller


@pytest.fixture
def kueue(jobs, kueue_controller):
    """With the queues `team` and `other`, which share a quota, and the priority `urgent`."""
    queues = RealKueue(jobs, 2, kueue_controller) if kueue_controller else KueueModel(jobs, 2)
    queues.start()
    yield queues
    try:
        assert queues.mistakes == []
        jobs.api.call("DELETE", f"{JOBS}/namespaces/{jobs.name}/trainjobs")
        wait_until(lambda: not queues.used(), queues.workloads)
    finally:
        queues.stop()


@pytest.fixture
def racks(api, kueue):
    """Has Kueue choose the nodes. With these resources, each is a rack with room for one pod."""
    for node in NODES:
        room = {"capacity": {SLOT: "1"}, "allocatable": {SLOT: "1"}}
        api.call("PATCH", f"/api/v1/nodes/{node}/status", {"status": room})
    kueue.use_topology()
    return {"resourcesPerWorker": {SLOT: 1}}
