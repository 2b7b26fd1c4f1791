import pytest
import yaml
from aiohttp import test_utils

from trainshed_operator.kube.api.client import Client


@pytest.fixture
async def connect(monkeypatch, tmp_path):
    """Gives a client of a server on loopback that answers with `handler`."""
    opened = []

    async def connect(handler):
        opened.append(server := test_utils.RawTestServer(handler))
        await server.start_server()
        config = {
            "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{server.port}"}}],
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "current-context": "c",
        }
        (tmp_path / "config").write_text(yaml.safe_dump(config))
        default = "kubernetes.aio.config.kube_config.KUBE_CONFIG_DEFAULT_LOCATION"
        monkeypatch.setattr(default, str(tmp_path / "config"))
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
        opened.append(api := Client())
        await api.log_in()
        return api

    yield connect
    for each in reversed(opened):
        await each.close()
