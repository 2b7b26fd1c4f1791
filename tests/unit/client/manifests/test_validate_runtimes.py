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
