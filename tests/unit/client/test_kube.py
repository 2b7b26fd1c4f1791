"""Reading kubeconfigs, choosing a proxy, and watching a server that misbehaves."""

import base64
import http.server
import json
import math
import os
import socket
import threading

import pytest
import yaml

from trainshed_client import (
    Client,
    ClusterError,
    Job,
    JobExistsError,
    JobNotFoundError,
    ManifestError,
)
from trainshed_client.kube import api, config, executing, login, watching


def write(path, server, **fields):
    document = {
        "clusters": [{"name": "c", "cluster": {"server": server}}],
        "contexts": [{"name": "one", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "one",
    }
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(document | fields))
    return str(path)


def test_the_first_file_wins_and_paths_are_relative_to_their_own(tmp_path):
    first = write(tmp_path / "a/config", "https://first")
    users = [{"name": "u", "user": {"tokenFile": "token", "exec": {"command": "bin/login"}}}]
    second = write(tmp_path / "b/config", "https://second", users=users, **{"current-context": "x"})
    target = config.find(None, None, {"KUBECONFIG": f"{first}::{second}"})
    assert (target.server, target.namespace) == ("https://first", "default")
    assert target.user["tokenFile"] == f"{tmp_path}/b/token"
    assert target.user["exec"]["command"] == f"{tmp_path}/b/bin/login"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("users: [{token: s3cret\n", "not valid YAML at line 2$"),
        ("users: [{user: {token: s3cret}}]", "is not a kubeconfig$"),
        ("- a list", "is not a kubeconfig"),
        ("", "no cluster is configured"),
        ("contexts: [{name: a}]", "no current context: give --context, one of a"),
        ("{contexts: [{name: a}], current-context: a}", "no server for the context 'a'"),
    ],
)
def test_a_bad_kubeconfig_is_explained(tmp_path, content, cause):
    (tmp_path / "config").write_text(content)
    with pytest.raises(ClusterError, match=cause):
        config.find(str(tmp_path / "config"), None)


def test_a_bare_address_is_plain_http(tmp_path):
    path = write(tmp_path / "config", "localhost:8001")
    assert config.find(path, None).server == "http://localhost:8001"
    assert config.Target({"server": "k8s:1"}, {"token": "t"}, "n").server == "https://k8s:1"


def test_impersonation_is_complete_and_a_plug_in_may_print_nulls():
    answer = json.dumps({"status": {"token": "t", "clientCertificateData": None}})
    user = {"as": "a", "as-uid": 7, "as-groups": ["g"], "as-user-extra": {"x/y": ["1"]}}
    user["exec"] = {"command": "echo", "args": [answer]}
    assert dict(login.log_in(config.Target({"server": "k8s"}, user, "n")).headers) == {
        "authorization": "Bearer t",
        "Impersonate-User": "a",
        "Impersonate-Uid": "7",
        "Impersonate-Extra-x%2Fy": "1",
        "Impersonate-Group": "g",
    }


def test_in_a_pod_the_service_account_is_used_and_its_token_read_again(tmp_path, monkeypatch):
    monkeypatch.setattr(config, "SERVICE_ACCOUNT_DIR", tmp_path)
    for name, content in {"token": "first\n", "namespace": "team", "ca.crt": ""}.items():
        (tmp_path / name).write_text(content)
    target = config.find(None, None, {"KUBECONFIG": os.devnull, "KUBERNETES_SERVICE_HOST": "::1"})
    assert (target.server, target.namespace) == ("https://[::1]:443", "team")
    cluster = api.Api(target)
    assert cluster.session().headers == [("authorization", "Bearer first")]
    (tmp_path / "token").write_text("second")
    assert cluster.session(refused=cluster.session()).headers == [
        ("authorization", "Bearer second")
    ]


@pytest.mark.parametrize(
    ("host", "proxied"),
    [
        *(("k8s.example", True), ("notcorp.example", True), ("192.0.2.1", True)),
        *(("k8s.corp.example", False), ("10.1.2.3", False), ("127.0.0.1", False)),
    ],
)
def test_no_proxy_has_domains_and_networks(monkeypatch, host, proxied):
    monkeypatch.setenv("https_proxy", "proxy.example:3128")
    monkeypatch.setenv("no_proxy", ".corp.example, 10.0.0.0/8")
    monkeypatch.setenv("all_proxy", "socks5://other.example")
    session = login.log_in(config.Target({"server": f"https://{host}:6443"}, {}, "default"))
    assert session.client.configuration.proxy == ("http://proxy.example:3128" if proxied else None)


def job(state, uid="1"):
    return {"metadata": {"name": "job", "namespace": "n", "uid": uid}, "status": {"state": state}}


def listed(*items):
    return 200, json.dumps({"metadata": {"resourceVersion": "1"}, "items": items})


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


def test_a_redirect_is_not_followed_and_every_group_is_sent(tmp_path, issuer):
    user = {"token": "new", "as": "a", "as-groups": ["g", "h"]}
    path = write(tmp_path / "config", f"{issuer.url}/moved", users=[{"name": "u", "user": user}])
    with pytest.raises(ClusterError, match="answered 302"):
        Client(kubeconfig=path).jobs()
    assert issuer.groups == ["g", "h"]


def jwt(expires):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": expires}).encode()).decode()
    return f"e30.{claims.rstrip('=')}.c2ln"


@pytest.fixture
def issuer(monkeypatch):
    """An OIDC issuer that takes one refresh token, and a cluster that takes what it issues."""
    monkeypatch.setenv("OAUTHLIB_INSECURE_TRANSPORT", "1")

    class Handler(http.server.BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def answer(self, code, body):
            self.send_response(code)
            self.send_header("Location", server.url)
            self.end_headers()
            self.wfile.write(body.encode())

        def do_GET(self):
            server.groups = self.headers.get_all("Impersonate-Group")
            if self.path.startswith("/moved"):
                self.answer(302, "")
            elif self.path.startswith("/.well-known"):
                self.answer(200, json.dumps({"token_endpoint": f"{server.url}/token"}))
            elif self.headers["Authorization"] == f"Bearer {jwt(2**32)}":
                self.answer(*listed())
            else:
                self.answer(401, "")

        def do_POST(self):
            if b"refresh_token=first" not in self.rfile.read(int(self.headers["Content-Length"])):
                return self.answer(400, '{"error": "invalid_grant"}')
            tokens = {"access_token": "a", "id_token": jwt(2**32), "refresh_token": "second"}
            return self.answer(200, json.dumps(tokens))

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_an_expired_oidc_token_is_renewed_and_stored(tmp_path, issuer):
    def client_with(refresh_token):
        provider = {"name": "oidc", "config": settings | {"refresh-token": refresh_token}}
        users = [{"name": "u", "user": {"auth-provider": provider}}]
        return Client(kubeconfig=write(tmp_path / "config", issuer.url, users=users))

    settings = {"idp-issuer-url": issuer.url, "client-id": "me", "id-token": jwt(1)}
    assert client_with("first").jobs() == []
    (user,) = yaml.safe_load((tmp_path / "config").read_text())["users"]
    renewed = {"id-token": jwt(2**32), "refresh-token": "second"}
    assert user["user"]["auth-provider"]["config"] == settings | renewed
    with pytest.raises(ClusterError, match="log in again"):
        client_with("revoked").jobs()


def test_exec_gives_up_on_silence_and_never_drops_an_impersonation(monkeypatch):
    monkeypatch.setattr(api, "CONNECT_TIMEOUT_S", 0.01)
    monkeypatch.setattr(api, "ANSWER_TIMEOUT_S", 0.01)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        server = {"server": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        for user, cause in (({}, "timed out"), ({"as": "a"}, "cannot impersonate")):
            with pytest.raises(ClusterError, match=cause):
                executing.run(api.Api(config.Target(server, user, "n")), "n", "p", "c", ["true"])


def test_a_proxys_password_is_sent_and_never_shown(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    cluster = {"server": "https://k8s.example", "proxy-url": "http://me:p%40ss@proxy.example"}
    pools = login.log_in(config.Target(cluster, {}, "n")).client.rest_client.pool_manager
    assert pools.proxy.url == "http://proxy.example:80"
    assert pools.proxy_headers == {"proxy-authorization": "Basic bWU6cEBzcw=="}
    for url, cause in (("me:pass@a:b", "not a valid URL$"), ("socks5://a", "only HTTP ones")):
        with pytest.raises(ClusterError, match=cause):
            login.log_in(config.Target(cluster | {"proxy-url": url}, {}, "n"))
