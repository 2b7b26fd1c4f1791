import pytest
import yaml

from trainshed_client.manifests import validation


def runtime(name="ours", kind="TrainRuntime", **spec):
    header = {"apiVersion": "trainshed.dev/v1alpha1", "kind": kind}
    return header | {"metadata": {"name": name}, "spec": spec}


def report_on(directory, *documents):
    (directory / "all.yaml").write_text(yaml.safe_dump_all(documents))
    return validation.validate([str(directory)])


def test_runtimes_alone_are_enough(tmp_path):
    documents = [runtime(default=True), runtime(kind="ClusterTrainRuntime", default=True)]
    report = report_on(tmp_path, *documents)
    assert (report.runtimes, report.passed_over, report.problems) == (2, 0, [])


@pytest.mark.parametrize(
    ("document", "words"),
    [
        (runtime(imag="i"), "spec.imag: unknown field: did you mean image?"),
        (runtime(storagePath="runs"), "spec.storagePath: use pvc://claim/dir"),
        (runtime(storagePath="s3://id:a/b@bucket"), "give the credentials in env"),
        (runtime(storagePath="s3://bucket?Token=t"), "give the credentials in env"),
        (runtime(volumes=[{"claimName": "c"}]), "spec.volumes[0].mountPath: is required"),
        (runtime(env=[{"name": "A", "value": 1}]), "spec.env[0].value: must be text"),
        (runtime(podTemplate={"spec": {"nodeSelectr": {}}}), "did you mean nodeSelector?"),
        (runtime("none"), "choose another metadata.name"),
        (runtime() | {"apiVersion": "trainshed.io/v1"}, "must be trainshed.dev/v1alpha1"),
    ],
)
def test_a_fault_is_named_once_with_its_line(tmp_path, document, words):
    (error,) = report_on(tmp_path, document).errors
    assert words in str(error)
    assert error.line


def test_two_defaults_in_one_file_are_an_error(tmp_path):
    (error,) = report_on(tmp_path, runtime("a", default=True), runtime("b", default=True)).errors
    assert "spec.default: a is the default too" in str(error)


def test_a_job_may_count_on_its_runtime_for_a_sidecars_image(tmp_path):
    sidecar = {"spec": {"containers": [{"name": "logs", "args": ["-v"]}]}}
    job = runtime(kind="TrainJob", command=["true"], runtimeRef={"name": "a"}, podTemplate=sidecar)
    report = report_on(tmp_path, job)
    assert (len(report.problems), report.errors) == (1, [])


def job(**spec):
    return runtime("job", "TrainJob", command=["true"], **spec)


def pod(*others, **trainer):
    return {"spec": {"containers": [{"name": "trainer", **trainer}, *others]}}


LOGS = {"name": "logs", "image": "logs"}
CODES = {"containerName": "logs", "operator": "In", "values": [3]}
ON_LOGS = {"rules": [{"action": "FailJob", "onExitCodes": CODES}]}
EIGHT_GPUS = pod(resources={"limits": {"nvidia.com/gpu": 8}})
IN_THREES = {"numWorkers": 3, "workersPerPod": 3, "useGpu": True}


def test_a_job_may_use_what_its_runtime_in_another_file_brings(tmp_path):
    shared = pod(LOGS)
    shared["spec"]["volumes"] = [{"name": "data", "emptyDir": {}}]
    (tmp_path / "runtime.yaml").write_text(yaml.dump(runtime(default=True, podTemplate=shared)))
    own = pod({"name": "logs"}, volumeMounts=[{"name": "data", "mountPath": "/data"}])
    assert report_on(tmp_path, job(podTemplate=own, podFailurePolicy=ON_LOGS)).problems == []


@pytest.mark.parametrize(
    ("reference", "namespace", "is_taken"),
    [
        (None, "team", True),
        ({"name": "ours"}, None, True),
        ({"name": "none"}, "team", False),
        ({"name": "ours", "kind": "ClusterTrainRuntime"}, "team", False),
        (None, "other", False),
    ],
)
def test_a_job_is_refused_for_what_clashes_with_its_runtime(
    tmp_path, reference, namespace, is_taken
):
    shared = runtime(default=True, podTemplate=EIGHT_GPUS)
    shared["metadata"]["namespace"] = "team"
    own = job(runtimeRef=reference, scalingConfig=IN_THREES)
    own["metadata"]["namespace"] = namespace
    errors = report_on(tmp_path, shared, own).errors
    assert len(errors) == is_taken
    assert all("8 GPUs" in str(e) and "(under TrainRuntime ours)" in str(e) for e in errors)


def test_no_runtime_is_taken_of_two_that_could_be_meant(tmp_path):
    for name in ("dev", "prod"):
        (tmp_path / f"{name}.yaml").write_text(yaml.dump(runtime(podTemplate=EIGHT_GPUS)))
    own = job(runtimeRef={"name": "ours"}, scalingConfig=IN_THREES)
    assert report_on(tmp_path, own).problems == []


def test_a_runtimes_queue_must_be_able_to_serve_the_job(tmp_path):
    own = job(podTemplate={"metadata": {"labels": {"kueue.x-k8s.io/pod-group-name": "mine"}}})
    (error,) = report_on(tmp_path, runtime(default=True, queue="q"), own).errors
    assert "remove kueue.x-k8s.io/pod-group-name" in str(error)


@pytest.mark.parametrize(("name", "errors"), [("elsewhere", 0), ("none", 1), ("ours", 1)])
def test_a_rule_may_name_the_sidecar_of_a_runtime_that_is_not_given(tmp_path, name, errors):
    own = job(runtimeRef={"name": name}, podFailurePolicy=ON_LOGS)
    report = report_on(tmp_path, runtime(), own)
    assert (len(report.problems), len(report.errors)) == (1, errors)


def test_a_faulty_template_does_not_fault_the_rules_for_its_containers(tmp_path):
    own = job(podTemplate=pod(LOGS | {"imag": "x"}), podFailurePolicy=ON_LOGS)
    (error,) = report_on(tmp_path, own).errors
    assert "imag" in str(error)
