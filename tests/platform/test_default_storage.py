"""The cluster's default storage, from the chart's value to a file on the volume."""

import os
from pathlib import Path

from tests.availability import release
from tests.platform.release import enforce_restricted, plain_job

SAVER = """
import os, pathlib, tempfile, trainshed

def main():
    with tempfile.TemporaryDirectory() as directory:
        pathlib.Path(directory, "model").write_text("weights")
        trainshed.report({}, trainshed.Checkpoint.from_directory(directory))
    return os.getuid()
"""


def test_a_missing_default_claim_is_explained_and_then_used(stopped_operator, namespace):
    stopped_operator.start("--default-storage=pvc://runs/all")
    job = plain_job(namespace, SAVER, runConfig={"name": "run"})
    message = job.wait_for_message("the cluster's default storage is pvc://runs/all")["message"]
    assert f"namespace {namespace.name} has no claim runs: create it" in message
    assert message.endswith("runConfig.storagePath of its own")

    namespace.back_claim("runs")
    wanted = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    namespace.create("persistentvolumeclaims", "runs", spec=wanted)
    assert job.wait(state="Finished", attempt=1)["runPath"] == "pvc://runs/all/run"
    assert [path.read_text() for path in namespace.shared.glob("all/run/*/model")] == ["weights"]
    stopped_operator.stop()


def test_the_sandboxs_default_serves_a_restricted_namespace(operator_process, namespace):
    operator_process.stop()
    enforce_restricted(namespace.name)
    with release.installed():
        status = plain_job(namespace, SAVER, runConfig={"name": "run"}).wait(state="Finished")
    assert (status["runPath"], status["returnValue"]) == ("pvc://trainshed-runs/run", 1000)
    run = Path(os.environ["SANDBOX_DIR"], "runs", namespace.name, "run")
    assert [path.read_text() for path in run.glob("*/model")] == ["weights"]
