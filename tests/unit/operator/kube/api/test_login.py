"""Calls and watches, against a server on loopback that wants a client certificate."""

import shutil
import ssl
import subprocess

import pytest
import yaml
from aiohttp import test_utils, web

from trainshed_operator.kube.api.client import Client

SERVER = "api.example"


def issue(directory, name):
    request = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", f"/CN={name}"]
    files = ["-keyout", directory / f"{name}.key", "-out", directory / f"{name}.crt"]
    named = ["-addext", f"subjectAltName=DNS:{name}"]
    subprocess.run([*request, *named, *files], check=True, capture_output=True)


@pytest.fixture
async def callers(monkeypatch, tmp_path):
    """Gives who the server takes a call and a watch to be from."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode = ssl.CERT_REQUIRED
    for name in (SERVER, "old", "new"):
        issue(tmp_path, name)
        context.load_verify_locations(tmp_path / f"{name}.crt")
    context.load_cert_chain(tmp_path / f"{SERVER}.crt", tmp_path / f"{SERVER}.key")

    async def answer(request):
        [[(_, name)]] = request.transport.get_extra_info("peercert")["subject"]
        return web.json_response({"name": name})

    server = test_utils.RawTestServer(answer)
    await server.start_server(ssl=context)
    url = f"https://127.0.0.1:{server.port}"
    cluster = {"server": url, "tls-server-name": SERVER, "certificate-authority": f"{SERVER}.crt"}
    user = {"client-certificate": "old.crt", "client-key": "old.key"}
    config = {
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": user}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "c",
    }
    (tmp_path / "config").write_text(yaml.safe_dump(config))
    default = "kubernetes.aio.config.kube_config.KUBE_CONFIG_DEFAULT_LOCATION"
    monkeypatch.setattr(default, str(tmp_path / "config"))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    api = Client()
    async with await api.open_session() as session:

        async def callers():
            async with session.get(url) as watch:
                return (await api.call("GET", "/api"))["name"], (await watch.json())["name"]

        yield callers
    await api.close()
    await server.close()


async def test_both_check_the_named_server_and_take_a_rotated_certificate(callers, tmp_path):
    assert await callers() == ("old", "old")
    shutil.copy(tmp_path / "new.crt", tmp_path / "old.crt")
    assert await callers() == ("old", "old")  # the key is yet to follow
    shutil.copy(tmp_path / "new.key", tmp_path / "old.key")
    assert await callers() == ("new", "new")
