"""The client, against a server that misbehaves."""

import http.server
import json
import math
import threading

import pytest

from tests.unit.client.kube.helpers import listed, write
from trainshed_client import (
    Client,
    ClusterError,
    Job,
    JobExistsError,
    JobNotFoundError,
    ManifestError,
)
from trainshed_client.kube import api, watching


def job(state, uid="1"):
    return {"metadata": {"name": "job", "namespace": "n", "uid": uid}, "status": {"state": state}}


@pytest.fixture
def scripted(tmp_path, monkeypatch):
    """A client of a server that shows a running job, and then gives these answers in turn."""
    monkeypatch.setattr(watching, "_FIRST_PAUSE_S", 0.001)
    answers = [(200, json.dumps(job("Running")))]

    class Handler(http.server.BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            code, body = answers.pop(0) if answers else (503, "")
            self.send_response(code)
            self.end_headers()
            self.wfile.write(body.encode())

        def do_PATCH(self):
            self.do_GET()

        def do_POST(self):
            self.do_GET()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        path = write(tmp_path / "config", f"http://127.0.0.1:{server.server_port}")
        yield lambda *more: answers.extend(more) or Client(kubeconfig=path)
        server.shutdown()


def test_wait_outlasts_expired_watches_and_a_server_that_restarts(scripted):
    client = scripted(
        listed(job("Running")),
        (200, json.dumps({"type": "ERROR", "object": {"code": 410}}) + "\n"),
        listed(job("Running")),
        (200, '{"type": "MODIF'),
        *((503, ""), (403, "{}"), (404, "")),
        listed(job("Restarting")),
        (200, json.dumps({"type": "MODIFIED", "object": job("Finished")}) + "\n"),
    )
    assert client.wait("job", timeout=60).state == "Finished"


def test_a_namesake_is_not_taken_for_the_job(scripted):
    with pytest.raises(JobNotFoundError, match="was deleted"):
        scripted((503, ""), listed(job("Finished", uid="2"))).wait("job", timeout=60)


def test_a_refusal_out_of_the_blue_is_final(scripted):
    with pytest.raises(ClusterError, match="permission denied"):
        scripted(listed(job("Running")), (403, "{}")).wait("job", timeout=60)


def test_an_outage_may_begin_before_wait_if_the_cluster_has_answered(scripted):
    client = scripted((503, ""), (403, "{}"), (200, json.dumps(job("Finished"))))
    client.get("job")
    assert client.wait("job", timeout=math.inf).state == "Finished"
    with pytest.raises(TimeoutError, match="answered 503"):
        client.wait("job", timeout=0.01)
    with pytest.raises(ClusterError, match="answered 503"):
        scripted().wait("job")


def test_a_server_of_another_kind_is_named(scripted):
    client = scripted((200, '{"hello": 1}'))
    client.get("job")
    with pytest.raises(ClusterError, match="is not a Kubernetes API"):
        client.jobs()


def test_a_log_that_cannot_be_read_is_an_error_after_the_other_lines(scripted):
    status = {"containerStatuses": [{"name": "trainer", "state": {"terminated": {}}}]}
    pods = [{"metadata": {"name": name, "namespace": "n"}, "status": status} for name in "ab"]
    lines = scripted(listed(*pods), (200, "2030-01-01T00:00:00Z hello\n"), (500, "")).logs("job")
    assert next(lines).text == "hello"
    with pytest.raises(ClusterError, match=r"cannot read the log of pod [ab]: .* answered 500"):
        next(lines)


def refused_patch(field):
    whole = json.dumps(json.dumps({"spec": {"files": {"train.py": 'x = {"a": 1}\n' * 1000}}}))
    message = f'Invalid value: {whole}: strict decoding error: unknown field "spec.{field}"'
    causes = [{"field": "patch", "message": message}]
    return 422, json.dumps({"kind": "Status", "details": {"causes": causes}})


@pytest.mark.parametrize(
    ("spec", "why"),
    [
        ({"suspnd": True, "image": None}, "spec.suspnd: unknown field: did you mean suspend?"),
        ({"scalingConfig": {"numWorkers": 0}}, "numWorkers: must be at least 1, not 0"),
        ({"abort": True}, 'edit: strict decoding error: unknown field "spec.abort"'),  # an old CRD
    ],
)
def test_a_refused_edit_is_explained_in_short(scripted, spec, why):
    client = scripted(refused_patch(*[*spec][:1]))
    client.get("job")
    with pytest.raises(ManifestError) as raised:
        client.edit("job", spec)
    assert str(raised.value).endswith(why)
    assert len(str(raised.value)) < 100


def test_a_refused_job_gets_a_suggestion(scripted):
    client = scripted((400, "{}"))
    client.get("job")
    with pytest.raises(ManifestError, match=r"num_workers: unknown field: did you mean numWorkers"):
        client.submit({"metadata": {"name": "a"}, "spec": {"scalingConfig": {"num_workers": 2}}})


def refused(reason, message):
    return 409, json.dumps({"kind": "Status", "reason": reason, "message": message})


def test_a_lost_race_for_a_quota_is_tried_again_and_is_no_namesake(scripted, monkeypatch):
    monkeypatch.setattr(api, "_BUSY_PAUSE_S", 0)
    raced = refused("Conflict", 'Operation cannot be fulfilled on resourcequotas "team"')
    created, taken = (201, json.dumps(job(None))), refused("AlreadyExists", "it exists")
    client, manifest = scripted(raced, created, *[raced] * 3, taken), {"metadata": {"name": "job"}}
    client.get("job")
    assert client.submit(manifest).name == "job"
    with pytest.raises(ClusterError, match="resourcequotas"):
        client.submit(manifest)
    with pytest.raises(JobExistsError, match="job job exists already"):
        client.submit(manifest)


def test_a_value_that_is_not_json_is_named(scripted):
    client, loop = scripted(), {}
    loop["again"] = loop
    with pytest.raises(ManifestError, match=r"^spec.trainLoopConfig.a\[1\]: a value of type set"):
        client.edit("job", {"trainLoopConfig": {"a": [1, {2}]}})
    with pytest.raises(ManifestError, match=r"^spec.trainLoopConfig.again: .* holds itself"):
        client.submit({"spec": {"trainLoopConfig": loop}})


def test_metrics_that_are_numbers_compare_as_numbers():
    metrics = Job({"status": {"metrics": {"loss": "1e-05", "step": "10", "on": "val"}}}).metrics
    assert repr(metrics) == "{'loss': 1e-05, 'step': 10, 'on': 'val'}"
    assert Job({}).metrics == {}


def test_a_metric_with_underscores_stays_text():
    assert Job({"status": {"metrics": {"data": "2024_01_05"}}}).metrics == {"data": "2024_01_05"}
