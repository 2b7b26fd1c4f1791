"""Kueue's own controller, run beside the sandbox's API server, with the model's controls."""

import base64
import os
import shutil
import subprocess
from pathlib import Path

import yaml

from tests.e2e.cluster import kubectl, wait_until
from tests.support.kueue_model import HOSTNAME, KUEUE, NODES, PRIORITIES, QUEUE, Queues

MANAGED = "example.com/kueue"
RACK = "example.com/rack"
SLOT = "example.com/slot"  # see the fixture `racks`
WEBHOOK_PORT = 9443
# The place of its metrics' certificate is fixed, so it gets an /etc of its own.
_LAUNCHER = (
    "mount -t tmpfs tmpfs /etc && mkdir -p /etc/kueue/metrics"
    ' && ln -s "$0" /etc/kueue/metrics/certs && exec "$@"'
)


def _apply(*documents):
    kubectl(
        "apply", "--server-side", "--force-conflicts", "-f", "-", stdin=yaml.dump_all(documents)
    )


def _object(kind, name, **body):
    return {"apiVersion": f"{KUEUE}/v1beta2", "kind": kind, "metadata": {"name": name}, **body}


class Controller:
    def __init__(self, binary, manifests, directory):
        self._binary, self._directory = binary, directory
        self._log = directory / "log"
        self._process = self._settings = None
        paths = sorted(manifests.rglob("*.yaml")) if manifests.is_dir() else [manifests]
        documents = (d for path in paths for d in yaml.load_all(path.read_text(), yaml.CSafeLoader))
        self._documents = [document for document in documents if isinstance(document, dict)]

    def __enter__(self):
        sandbox = Path(os.environ["SANDBOX_DIR"])
        shutil.copy(sandbox / "cert.pem", self._directory / "tls.crt")
        shutil.copy(sandbox / "key.pem", self._directory / "tls.key")
        crds = [d for d in self._documents if d.get("spec", {}).get("group") == KUEUE]
        for crd in crds:
            crd["spec"].pop("conversion", None)  # we use only the stored version
        _apply(*crds)
        kubectl("wait", "--for=condition=Established", "crd", "--all")
        self._webhooks = list(self._webhook_configurations())
        _apply(*self._webhooks)
        self.run()
        for node in NODES:
            kubectl("label", "node", node, f"{RACK}={node}", "--overwrite")
        levels = [{"nodeLabel": RACK}, {"nodeLabel": HOSTNAME}]
        racked = {"nodeLabels": {"kubernetes.io/os": "linux"}, "topologyName": "racks"}
        _apply(
            _object("Topology", "racks", spec={"levels": levels}),
            _object("ResourceFlavor", "racked", spec=racked),
            _object("ResourceFlavor", "any-node"),
            *(_object("WorkloadPriorityClass", k, value=v) for k, v in PRIORITIES.items()),
        )
        return self

    def __exit__(self, *error):
        kubectl("delete", "-f", "-", stdin=yaml.dump_all(self._webhooks))
        self._stop()

    def run(self, **settings):
        """Have it running with just these settings."""
        if settings == self._settings:
            return
        self._stop()
        config = {
            "apiVersion": f"config.{KUEUE}/v1beta2",
            "kind": "Configuration",
            "webhook": {"host": "127.0.0.1", "port": WEBHOOK_PORT, "certDir": str(self._directory)},
            "health": {"healthProbeBindAddress": "0"},
            "metrics": {"bindAddress": "0"},
            "leaderElection": {"leaderElect": False},
            "internalCertManagement": {"enable": False},
            "featureGates": {"VisibilityOnDemand": False},
            "integrations": {"frameworks": ["pod"]},
            "managedJobsNamespaceSelector": {
                "matchLabels": {MANAGED: "true"},
                "matchExpressions": [
                    {
                        "key": "kubernetes.io/metadata.name",
                        "operator": "NotIn",
                        "values": ["kube-system", "kueue-system"],
                    }
                ],
            },
        }
        path = self._directory / "config.yaml"
        path.write_text(yaml.safe_dump(config | settings))
        private = ["unshare", "--mount", "sh", "-c", _LAUNCHER, self._directory]
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [*private, self._binary, f"--config={path}"], stdout=log, stderr=log
            )
        self._settings = settings
        wait_until(self._is_running, self._log.read_text)

    def _is_running(self):
        assert self._process.poll() is None, self._log.read_text()[-3000:]
        return all(
            words in self._log.read_text() for words in ("Serving webhook", "Starting workers")
        )

    def _stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def _webhook_configurations(self):
        """For pods and Kueue's own kinds. The API server has no route to a Service."""
        bundle = base64.b64encode((self._directory / "tls.crt").read_bytes()).decode()
        for document in self._documents:
            hooks = [
                hook
                for hook in document.get("webhooks", ())
                if any(rule["apiGroups"] in ([""], [KUEUE]) for rule in hook.get("rules", ()))
            ]
            for hook in hooks:
                url = f"https://127.0.0.1:{WEBHOOK_PORT}{hook['clientConfig']['service']['path']}"
                hook["clientConfig"] = {"url": url, "caBundle": bundle}
                hook["namespaceSelector"] = {"matchLabels": {MANAGED: "true"}}
            if hooks:
                yield document | {"metadata": {"name": "kueue"}, "webhooks": hooks}


class RealKueue(Queues):
    def __init__(self, namespace, quota, controller):
        super().__init__(namespace)
        self._controller, self._quota, self._flavor = controller, quota, "any-node"

    def start(self):
        self._controller.run()
        kubectl("label", "namespace", self._namespace.name, f"{MANAGED}=true")
        self._apply_queues("team", "other")
        self._wait_until_taken({QUEUE: "team"})

    def stop(self):
        wait_until(lambda: not self.workloads(), self.workloads)
        kubectl("delete", "clusterqueue", self._namespace.name, "--wait=false")

    @property
    def quota(self):
        return self._quota

    @quota.setter
    def quota(self, pods):
        self._quota = pods
        self._apply_queues()

    @property
    def mistakes(self):
        events = self._api.call("GET", f"{self._namespace.core}/events")["items"]
        reasons = ("ExcessPodDeleted", "DeletedWorkload")
        return [event["message"] for event in events if event["reason"] in reasons]

    def add_default_queue(self):
        self._apply_queues("default")
        self._wait_until_taken({})

    def use_topology(self):
        self._flavor = "racked"
        self._apply_queues()

    def wait_for_pods_ready(self, seconds, requeue_limit):
        requeuing = {"backoffLimitCount": requeue_limit, "backoffBaseSeconds": 1}
        self._controller.run(
            waitForPodsReady={"timeout": f"{seconds}s", "requeuingStrategy": requeuing}
        )
        self._wait_until_taken({QUEUE: "team"})

    def _apply_queues(self, *local_names):
        """Each of the tests' pods asks for 10m of CPU."""
        name, quotas = self._namespace.name, {"cpu": f"{10 * self._quota}m", SLOT: 100}
        resources = [{"name": key, "nominalQuota": value} for key, value in quotas.items()]
        flavors = [{"name": self._flavor, "resources": resources}]
        spec = {
            "namespaceSelector": {},
            "preemption": {"withinClusterQueue": "LowerPriority"},
            "resourceGroups": [{"coveredResources": list(quotas), "flavors": flavors}],
        }
        local = [_object("LocalQueue", each, spec={"clusterQueue": name}) for each in local_names]
        for queue in local:
            queue["metadata"]["namespace"] = name
        _apply(_object("ClusterQueue", name, spec=spec), *local)
