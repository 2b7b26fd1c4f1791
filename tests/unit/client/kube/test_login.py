"""Reading kubeconfigs, logging in, and choosing a proxy."""

import base64
import http.server
import json
import os
import socket
import threading

import pytest
import yaml

from tests.unit.client.kube.helpers import listed, write
from trainshed_client import (
    Client,
    ClusterError,
)
from trainshed_client.kube import api, config, login, pod_exec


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
                pod_exec.run(api.Api(config.Target(server, user, "n")), "n", "p", "c", ["true"])


def test_a_proxys_password_is_sent_and_never_shown(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    cluster = {"server": "https://k8s.example", "proxy-url": "http://me:p%40ss@proxy.example"}
    pools = login.log_in(config.Target(cluster, {}, "n")).client.rest_client.pool_manager
    assert pools.proxy.url == "http://proxy.example:80"
    assert pools.proxy_headers == {"proxy-authorization": "Basic bWU6cEBzcw=="}
    for url, cause in (("me:pass@a:b", "not a valid URL$"), ("socks5://a", "only HTTP ones")):
        with pytest.raises(ClusterError, match=cause):
            login.log_in(config.Target(cluster | {"proxy-url": url}, {}, "n"))
