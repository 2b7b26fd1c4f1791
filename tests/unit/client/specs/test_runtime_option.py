import pytest

from trainshed_client.job import Job
from trainshed_client.specs import rerun
from trainshed_client.specs.request import OptionError, Request


def ended_job(**spec):
    status = {
        "state": "Errored",
        "runtime": {"kind": "ClusterTrainRuntime", "name": "shared", "byDefault": True},
        "controller": {"defaultStorage": "s3://old"},
    }
    metadata = {"name": "job", "namespace": "team", "uid": "0" * 36}
    return Job({"metadata": metadata, "spec": {"command": ["true"], **spec}, "status": status})


@pytest.mark.parametrize(
    ("given", "reference"),
    [
        (None, {"kind": "ClusterTrainRuntime", "name": "shared"}),
        ("ours", {"name": "ours"}),
        ("TrainRuntime/ours", {"kind": "TrainRuntime", "name": "ours"}),
        ("clustertrainruntime.trainshed.dev/a", {"kind": "ClusterTrainRuntime", "name": "a"}),
    ],
)
def test_a_rerun_names_the_runtime_that_was_taken_unless_given_another(given, reference):
    base = rerun.manifest(ended_job(), (), fresh=False, new_code=False)
    assert Request(runtime=given).manifest({}, base)["spec"]["runtimeRef"] == reference


@pytest.mark.parametrize("given", ["", "Ours", "pod/ours", "TrainRuntime/"])
def test_what_names_no_runtime_is_refused(given):
    with pytest.raises(OptionError, match="is no runtime"):
        Request(command=["true"], runtime=given).manifest({})


def test_a_fresh_run_stays_with_the_storage_that_has_its_code():
    job = ended_job(code={"snapshot": "0" * 64})
    spec = rerun.manifest(job, (), fresh=True, new_code=False)["spec"]
    assert spec["runConfig"]["storagePath"] == "s3://old"


def test_memory_alone_does_not_override_the_runtimes_cpus():
    spec = Request(command=["true"], runtime="ours", memory="1Gi").manifest({})["spec"]
    assert spec["scalingConfig"]["resourcesPerWorker"] == {"memory": "1Gi"}
