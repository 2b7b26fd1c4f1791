"""Operators as processes, each with a port, a log and a proxy of its own."""

import contextlib
import json
import signal
import socket
import subprocess

import pytest
import requests
import yaml

from tests.availability.proxy import Proxy
from tests.e2e import metrics, plugins
from tests.e2e.cluster import wait_until
from tests.e2e.operator_process import NAMESPACE, Operator

LEASE = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/trainshed-leader"


class Replica(Operator):
    def __init__(self, api, kubeconfig, home):
        home.mkdir()
        super().__init__(home / "kubeconfig", home / "log")
        self.home, self.proxy = home, Proxy(api.server)
        config = yaml.safe_load(kubeconfig.read_text())
        config["clusters"][0]["cluster"] = {"server": self.proxy.url}
        self.kubeconfig.write_text(yaml.safe_dump(config))
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]

    def get(self, path):
        return requests.get(f"http://127.0.0.1:{self.port}{path}", timeout=30)

    def troubles(self, path):
        """What a probe names. An operator that is starting again names nothing."""
        try:
            return self.get(path).text.removeprefix("ok\n")
        except requests.ConnectionError:
            return ""

    def wait_until_ready(self):
        wait_until(lambda: self._is_serving() and self.get("/readyz").ok, self.log.read_text)

    def wait_until_leading(self):
        wait_until(lambda: self._is_serving() and self.leads(), self.log.read_text)

    def leads(self):
        return self.total("trainshed_operator_leader") == 1

    def total(self, name, **labels):
        return metrics.total(self.samples(), name, **labels)

    def exports_jobs(self):
        return any("trainjob" in sample.labels for sample in self.samples())

    def records(self):
        return [json.loads(line) for line in self.log.read_text().splitlines()]

    def hooks(self, namespace):
        """What the Recorder plug-in has been called with."""
        path = self.home / namespace.name
        return path.read_text().splitlines() if path.exists() else []

    def agent_connections(self):
        to_pods = ["ss", "-Htnp", "dst", "10.244.0.0/16"]
        return subprocess.check_output(to_pods, text=True).count(f"pid={self.process.pid},")

    @contextlib.contextmanager
    def paused(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)


@pytest.fixture
def launch(api, operator_process, tmp_path):
    """Starts a replica, as if on a machine of its own unless TMPDIR is given."""
    operator_process.stop()
    started = []

    def launch(name, *flags, kubeconfig=operator_process.kubeconfig, **environment):
        replica = Replica(api, kubeconfig, tmp_path / name)
        own = plugins.install(replica.home) | {"POD_ID": name, "TMPDIR": str(replica.home)}
        replica.settings = (
            (f"--port={replica.port}", "--log-format=json", *flags),
            own | environment,
        )
        replica.launch()
        started.append(replica)
        return replica

    yield launch
    with contextlib.ExitStack() as stack:
        stack.callback(api.request, "DELETE", LEASE)  # a replica that was killed has left it held
        for replica in started:
            print(f"--- {replica.home.name}\n{replica.log.read_text()}")
            stack.callback(replica.proxy.close)
            stack.callback(replica.stop)
    assert not [record for each in started for record in each.records() if "exception" in record]
