import pytest

from tests.e2e.cluster import JOBS, ROOT, kubectl, wait_until
from tests.e2e.conftest import api, namespace, operator_process, stopped_operator
from tests.e2e.operator_process import NAMESPACE
from tests.upgrade.release import Release

__all__ = ["api", "namespace", "operator_process", "stopped_operator"]


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    return Release(tmp_path_factory.mktemp("release"))


@pytest.fixture
def upgrade(api, release, stopped_operator):
    """Installs the release afresh. Call it, with the operator's flags, to have today's instead."""
    stopped_operator.stop()
    kubectl("delete", "secrets,leases", "--all", "--namespace", NAMESPACE)
    kubectl("apply", "-f", str(release.crds))
    wait_until(lambda: not _serves_todays_schema(api))
    stopped_operator.start(PATH=release.path)

    def to_the_working_tree(*flags):
        kubectl("apply", "-f", str(ROOT / "crds"))
        wait_until(lambda: _serves_todays_schema(api))
        stopped_operator.start(*flags)

    return to_the_working_tree


@pytest.fixture
def jobs(upgrade, namespace):
    """A namespace whose jobs the release runs. Its claim `claim` is `jobs.shared`."""
    namespace.back_claim("claim")
    claim = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    namespace.create("persistentvolumeclaims", "claim", spec=claim)
    yield namespace
    kubectl("delete", "persistentvolume", namespace.name, "--wait=false")


def _serves_todays_schema(api):
    job = {
        "apiVersion": "trainshed.dev/v1alpha1",
        "kind": "TrainJob",
        "metadata": {"name": "trial"},
        "spec": {"command": ["true"], "runConfig": {"keepPaths": []}},
    }
    path = f"{JOBS}/namespaces/default/trainjobs"
    return api.request("POST", path, job, dryRun="All", fieldValidation="Strict").ok
