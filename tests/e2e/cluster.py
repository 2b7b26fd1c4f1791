"""The sandbox as a user meets it: kubectl for commands, and a light client for waiting."""

import contextlib
import json
import os
import re
import subprocess
import time
from pathlib import Path

import requests
import yaml

ROOT = Path(__file__).resolve().parents[2]
JOBS = "/apis/trainshed.dev/v1alpha1"
BARE_IMAGE = "localhost/bare-python:1"
PATIENCE_S = 120
# For jobs that are bound by the CPU, which `make test` shares among three suites.
WORKLOAD_PATIENCE_S = 480
NO_FAILURES = {"worker": 0, "controller": 0, "preemption": 0}


class KubectlError(Exception):
    pass


def kubectl(*arguments, stdin=None):
    text = json.dumps(stdin) if isinstance(stdin, dict) else stdin
    done = subprocess.run(["kubectl", *arguments], input=text, capture_output=True, text=True)
    if done.returncode:
        raise KubectlError(done.stderr)
    return done.stdout


def wait_until(probe, describe=lambda: "", timeout=PATIENCE_S):
    deadline = time.monotonic() + timeout
    while not (value := probe()):
        assert time.monotonic() < deadline, f"still waiting after {timeout} s: {describe()}"
        time.sleep(0.1)
    return value


@contextlib.contextmanager
def cut_off(node):
    link = node.replace("node", "veth")
    subprocess.run(["ip", "link", "set", link, "down"], check=True)
    try:
        yield
    finally:
        subprocess.run(["ip", "link", "set", link, "up"], check=True)
        wait_for_kubelet(node)


def wait_for_kubelet(node):
    lease = ("get", "lease", node, "-n", "kube-node-lease", "-o", "jsonpath={.spec.renewTime}")
    stale = kubectl(*lease)
    wait_until(lambda: kubectl(*lease) != stale)
    wait_until(lambda: not kubectl("get", "node", node, "-o", "jsonpath={.spec.taints}"))


@contextlib.contextmanager
def dropping(chain, *match, target=("DROP",)):
    """Drop packets in the sandbox's own network namespace, by default silently."""
    rule = [chain, *match, "--jump", *target]
    subprocess.run(["iptables", "--wait", "--insert", *rule], check=True)
    try:
        yield
    finally:
        subprocess.run(["iptables", "--wait", "--delete", *rule], check=True)


def merged(base, changes):
    both = {**base, **changes}
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            both[key] = merged(base[key], value)
    return {key: value for key, value in both.items() if value is not None}


class Api:
    def __init__(self):
        config = yaml.safe_load(Path(os.environ["KUBECONFIG"]).read_text())
        self.server = config["clusters"][0]["cluster"]["server"]
        self.session = requests.Session()
        self.session.trust_env = False
        self.session.verify = str(Path(os.environ["SANDBOX_DIR"], "cert.pem"))
        self.session.headers["Authorization"] = f"Bearer {config['users'][0]['user']['token']}"

    def request(self, method, path, body=None, **query):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        return self.session.request(
            method, self.server + path, json=body, params=query, headers={"Content-Type": kind}
        )

    def call(self, method, path, body=None, **query):
        response = self.request(method, path, body, **query)
        assert response.ok, response.text
        return response.json()


class Namespace:
    def __init__(self, api, name, shared):
        self.api, self.name, self.shared = api, name, shared
        self.core = f"/api/v1/namespaces/{name}"

    def kubectl(self, *arguments, stdin=None):
        return kubectl("--namespace", self.name, *arguments, stdin=stdin)

    def create(self, plural, name, **body):
        return self.api.call("POST", f"{self.core}/{plural}", {"metadata": {"name": name}, **body})

    def back_claim(self, claim):
        """Make the volume that an example's claim binds to. It is `self.shared`."""
        volume = {
            "accessModes": ["ReadWriteMany"],
            "capacity": {"storage": "1Gi"},
            "claimRef": {"namespace": self.name, "name": claim},
            "hostPath": {"path": str(self.shared)},
        }
        body = {"metadata": {"name": self.name}, "spec": volume}
        self.api.call("POST", "/api/v1/persistentvolumes", body)

    def manifest(self, name="job", *, code=None, workers=1, **spec):
        """A small torch-free job. `code` is train.py, and /shared is `self.shared` in every pod."""
        volume = {"name": "shared", "hostPath": {"path": str(self.shared)}}
        trainer = {"name": "trainer", "volumeMounts": [{"name": "shared", "mountPath": "/shared"}]}
        defaults = {
            "image": BARE_IMAGE,
            "scalingConfig": {"numWorkers": workers, "resourcesPerWorker": {"CPU": "10m"}},
            "podTemplate": {"spec": {"volumes": [volume], "containers": [trainer]}},
            "files": {"train.py": code or "def main(): pass", "probe.py": PROBE},
        }
        if "command" not in spec:
            defaults |= {"trainLoopPerWorker": "train:main", "backendConfig": {"framework": "none"}}
        if spec.get("scalingConfig", {}).get("useGpu"):
            # The nodes are small, and their GPUs only a count. A test's own variables come later.
            defaults["scalingConfig"]["resourcesPerWorker"]["memory"] = 0
            spec["env"] = [{"name": "TRAINSHED_GPU_CHECK", "value": "0"}, *spec.get("env", ())]
        return {
            "apiVersion": "trainshed.dev/v1alpha1",
            "kind": "TrainJob",
            "metadata": {"name": name},
            "spec": merged(defaults, spec),
        }

    def apply(self, manifest):
        self.kubectl("apply", "-f", "-", stdin=manifest)
        return Job(self, manifest["metadata"]["name"])

    def submit(self, name="job", **options):
        return self.apply(self.manifest(name, **options))

    def signal(self, name):
        """Let workers go on past `probe.wait(name)`."""
        (self.shared / name).touch()

    def note(self, name):
        """What a worker passed to `probe.note(name, ...)`, once it has."""
        path = self.shared / f"{name}.json"
        wait_until(path.exists, lambda: f"{name} in {os.listdir(self.shared)}")
        return json.loads(path.read_text())


class Job:
    def __init__(self, namespace, name):
        self.namespace, self.api, self.name = namespace, namespace.api, name
        self.path = f"{JOBS}/namespaces/{namespace.name}/trainjobs/{name}"

    def get(self):
        return self.api.call("GET", self.path)

    @property
    def status(self):
        return self.get()["status"]

    def edit(self, **spec):
        patch = json.dumps({"spec": spec})
        self.namespace.kubectl("patch", "tj", self.name, "--type=merge", "-p", patch)

    def wait(self, holds=lambda status: True, *, timeout=PATIENCE_S, **fields):
        """The status once it has these fields. Fails at once if the job ends otherwise."""

        def probe():
            status = self.status
            if all(status.get(key) == value for key, value in fields.items()) and holds(status):
                return status
            assert "completionTime" not in status, self.describe()
            return None

        return wait_until(probe, self.describe, timeout)

    def wait_for_message(self, text):
        return self.wait(lambda status: text in status.get("message", ""))

    def describe(self):
        status = {key: value for key, value in self.status.items() if key != "conditions"}
        logs = [f"--- {name}\n{self.logs(name)[-3000:]}" for name in self.pod_names()]
        return "\n".join([yaml.safe_dump(status), *logs])

    def pods(self):
        """The pods that are not being deleted, by slot, and then the spares."""
        selector = f"trainshed.dev/job-name={self.name}"
        pods = self.api.call("GET", f"{self.namespace.core}/pods", labelSelector=selector)["items"]
        staying = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
        return sorted(staying, key=lambda pod: pod["metadata"]["labels"]["trainshed.dev/slot"])

    def pod_names(self):
        return [pod["metadata"]["name"] for pod in self.pods()]

    def nodes(self):
        return [pod["spec"].get("nodeName") for pod in self.pods()]

    def wait_until_released(self):
        def phases():
            return {pod["status"]["phase"] for pod in self.pods()}

        wait_until(lambda: phases() <= {"Succeeded", "Failed"}, phases)

    def logs(self, pod=None):
        path = f"{self.namespace.core}/pods/{{}}/log"
        names = [pod] if pod else self.pod_names()
        texts = (self.api.request("GET", path.format(n), container="trainer").text for n in names)
        return "".join(texts)

    def events(self):
        selector = f"involvedObject.uid={self.get()['metadata']['uid']}"
        events = self.api.call("GET", f"{self.namespace.core}/events", fieldSelector=selector)
        return sorted(events["items"], key=lambda event: int(event["metadata"]["resourceVersion"]))

    def wait_for_events(self, reason, count=1):
        """Events are posted in the background, so they may lag behind the status."""

        def found():
            return [event for event in self.events() if event["reason"] == reason]

        wait_until(lambda: len(found()) >= count, self.events)
        return found()

    def agent_pids(self):
        """As the sandbox numbers them. Each is the first process of its pod."""
        wanted = {f"TRAINSHED_POD_NAME={name}".encode() for name in self.pod_names()}
        pids = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                is_ours = wanted.intersection((process / "environ").read_bytes().split(b"\0"))
                if is_ours and re.search(r"(?m)^NSpid:.*\t1$", (process / "status").read_text()):
                    pids.append(int(process.name))
        return pids

    def true_conditions(self):
        return {c["type"] for c in self.status["conditions"] if c["status"] == "True"}


# Importable in every test job: how workers and tests meet, through /shared.
PROBE = """
import json, os, pathlib, time

SHARED = pathlib.Path("/shared")

def rank():
    return int(os.environ["RANK"])

def wait(name):
    while not (SHARED / name).exists():
        time.sleep(0.05)

def note(name, value=True):
    (SHARED / f"{name}.partial").write_text(json.dumps(value))
    (SHARED / f"{name}.partial").rename(SHARED / f"{name}.json")

def start():
    "Counts this rank's starts, from 1."
    number = len(list(SHARED.glob(f"start-{rank()}-*.json"))) + 1
    note(f"start-{rank()}-{number}", os.getpid())
    return number
"""

# Runs until the test signals "finish".
WAITER = """
import probe

def main():
    probe.start()
    probe.wait("finish")
"""
