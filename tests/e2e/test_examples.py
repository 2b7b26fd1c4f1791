"""The examples' manifests, as they stand. Each program must learn."""

import re

import pytest
import yaml

from tests.e2e.cluster import ROOT, WORKLOAD_PATIENCE_S, kubectl

MODELS = ROOT / ".venv-models"

pytestmark = pytest.mark.timeout(WORKLOAD_PATIENCE_S + 120)


def manifest_of(example):
    manifest = yaml.safe_load((ROOT / "examples" / example / "trainjob.yaml").read_text())
    assert not any("trainshed" in source for source in manifest["spec"]["files"].values())
    return manifest


def logged_accuracy(job):
    [accuracy] = re.findall(r"test accuracy ([\d.]+)", job.logs())
    return float(accuracy)


def test_a_lightning_driver_script(jobs):
    job = jobs.apply(manifest_of("lightning"))
    status = job.wait(state="Finished", timeout=WORKLOAD_PATIENCE_S)
    assert status["attempt"] == 1
    assert status["metrics"]["epoch"] == "9"
    assert status["bestCheckpoint"]["path"].startswith(status["runPath"])
    assert logged_accuracy(job) > 0.9


def test_a_transformers_function(jobs):
    assert (MODELS / ".installed").exists(), f"run `make {MODELS.name}/.installed`"
    manifest = manifest_of("transformers")
    # The sandbox's pods have no network, and see this directory.
    manifest["spec"]["env"] = [
        {"name": "HF_HUB_CACHE", "value": str(MODELS)},
        {"name": "HF_HUB_OFFLINE", "value": "1"},
    ]
    status = jobs.apply(manifest).wait(state="Finished", timeout=WORKLOAD_PATIENCE_S)
    assert float(status["bestCheckpoint"]["metrics"]["eval_accuracy"]) > 0.9
    assert float(status["metrics"]["epoch"]) == 3


def test_a_function_with_the_checkpoints_of_its_kustomization(jobs):
    built = yaml.safe_load_all(kubectl("kustomize", str(ROOT / "examples/digits")))
    by_kind = {each["kind"]: each for each in built}
    jobs.back_claim("digits")
    jobs.create("persistentvolumeclaims", "digits", spec=by_kind["PersistentVolumeClaim"]["spec"])
    status = jobs.apply(by_kind["TrainJob"]).wait(state="Finished", timeout=WORKLOAD_PATIENCE_S)
    assert status["returnValue"]["accuracy"] > 0.9
    assert status["bestCheckpoint"]["path"].startswith("pvc://digits/runs/")


def test_a_plain_loop(jobs):
    manifest = yaml.safe_load((ROOT / "examples/plain-loop/trainjob.yaml").read_text())
    manifest["spec"]["runConfig"]["storagePath"] = "pvc://runs"
    jobs.back_claim("runs")
    claim = yaml.safe_load((ROOT / "examples/digits/claim.yaml").read_text())
    jobs.create("persistentvolumeclaims", "runs", spec=claim["spec"])
    job = jobs.apply(manifest)
    status = job.wait(state="Finished", timeout=WORKLOAD_PATIENCE_S)
    assert (status["progress"]["step"], status["progress"]["totalSteps"]) == (320, 320)
    assert float(status["metrics"]["accuracy"]) > 0.95
    assert list(jobs.shared.glob("*/workdir/checkpoints/train/loop-1/step-320/model.pt"))


def test_a_torchrun_script(jobs):
    job = jobs.apply(manifest_of("torchrun"))
    job.wait(state="Finished", timeout=WORKLOAD_PATIENCE_S)
    assert "on 2 workers" in job.logs()
    assert logged_accuracy(job) > 0.95
