"""Jobs on the sandbox, whose claim each node mounts for itself."""

import contextlib
import os
import pathlib
import subprocess
import urllib.parse

import pytest

from tests.e2e.cluster import Namespace, kubectl
from tests.e2e.conftest import api, jobs, namespace, operator, operator_process, stopped_operator
from tests.e2e.test_checkpoints import assert_resumes_after_a_kill, train
from tests.mounts import fuse
from tests.support import s3

__all__ = ["api", "jobs", "namespace", "operator", "operator_process", "stopped_operator"]

APART = {
    "podAntiAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": [
            {"topologyKey": "kubernetes.io/hostname", "labelSelector": {}}
        ]
    }
}
SPEC = {"podTemplate": {"spec": {"affinity": APART}}}


@pytest.fixture
def claim(jobs, tmp_path):
    """Backs the claim `claim` with what the given command mounts on each node."""
    point = tmp_path / "point"

    def mount(command):
        for node in (1, 2):
            config = pathlib.Path(os.environ["SANDBOX_DIR"], f"node{node}", "kubelet.yaml")
            kubelet = subprocess.check_output(["pgrep", "-f", f"^kubelet --config={config}"])
            stack.enter_context(fuse.mounted(command, point, inside=int(kubelet)))
        Namespace(jobs.api, jobs.name, point).back_claim("claim")
        claim = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
        jobs.create("persistentvolumeclaims", "claim", spec=claim)
        stack.callback(kubectl, "delete", "persistentvolume", jobs.name, "--wait=false")

    with contextlib.ExitStack() as stack:
        yield mount


@pytest.fixture
def served(tmp_path):
    (directory := tmp_path / "served").mkdir()
    directory.chmod(0o777)
    return directory


def test_a_job_resumes_on_mounts_that_cache(jobs, claim, served):
    claim(fuse.nfs(served))
    assert_resumes_after_a_kill(jobs, "pvc://claim/runs", SPEC)
    assert (served / "runs/run/workdir/train.py").exists()


def test_a_job_resumes_on_a_mounted_bucket(jobs, claim, tmp_path):
    with s3.serve(tmp_path, urllib.parse.urlsplit(jobs.api.server).hostname) as server:
        claim(fuse.s3fs(server, "enable_noobj_cache", "umask=0"))
        assert_resumes_after_a_kill(jobs, "pvc://claim/runs", SPEC)


def test_a_mount_with_no_rename_ends_the_job_at_its_first_attempt(jobs, claim, served):
    claim(fuse.nfs(served, "--rename-deny"))
    status = train(jobs, "pvc://claim/runs", spec=SPEC, steps=1).wait(state="Errored")
    assert (status["attempt"], status["lastFailure"]["reason"]) == (1, "StorageUnsupported")
    assert "s3://BUCKET" in status["message"]
