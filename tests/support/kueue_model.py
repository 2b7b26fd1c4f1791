"""A stand-in for Kueue in one namespace of the sandbox: its pod webhook and its plain pod groups.

It follows the rules in Kueue's source that bear on a pod's owner, and the tests in tests/schedulers
hold it to the real one. Its quota is a number of pods, and each node is a rack for one pod.
"""

import base64
import contextlib
import datetime
import json
import threading
import time
import zlib

from tests.e2e.cluster import Api, wait_until
from tests.support.pod_webhook import pod_webhook

KUEUE = "kueue.x-k8s.io"
QUEUE = f"{KUEUE}/queue-name"
PRIORITY = f"{KUEUE}/priority-class"
TIME_LIMIT = f"{KUEUE}/max-exec-time-seconds"
REQUIRED_TOPOLOGY = f"{KUEUE}/podset-required-topology"
GROUP = f"{KUEUE}/pod-group-name"
COUNT = f"{KUEUE}/pod-group-total-count"
ROLE = f"{KUEUE}/role-hash"
FINALIZER = f"{KUEUE}/managed"
GATE = {"name": f"{KUEUE}/admission"}
TOPOLOGY_GATE = {"name": f"{KUEUE}/topology"}
HOSTNAME = "kubernetes.io/hostname"
NODES = ("node1", "node2")
PRIORITIES = {"urgent": 1000}


def _has_ended(pod):
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def _is_deleted(item):
    return "deletionTimestamp" in item["metadata"]


def _is_gated(pod, gate=GATE):
    return gate in pod["spec"].get("schedulingGates", [])


def _is_ready(pod):
    return holds(pod, "Ready") is not None


def _counts(pod):
    """A bound pod counts until it is Failed, even while it is being deleted."""
    unbound_and_deleted = _is_deleted(pod) and "nodeName" not in pod["spec"]
    return pod["status"]["phase"] != "Failed" and not unbound_and_deleted


def _size(workload):
    return workload["spec"]["podSets"][0]["count"]


def _has_quota(workload):
    return holds(workload, "QuotaReserved") and not holds(workload, "Finished")


def _assigned_nodes(workload):
    admission = workload.get("status", {}).get("admission", {})
    [assignment] = admission.get("podSetAssignments", [{}])
    slices = assignment.get("topologyAssignment", {}).get("slices", [])
    return [each["valuesPerLevel"][0]["universal"] for each in slices]


def holds(item, kind):
    """The condition, if it is true."""
    conditions = item.get("status", {}).get("conditions", [])
    return next((c for c in conditions if (c["type"], c["status"]) == (kind, "True")), None)


class Queues:
    """What the tests see of Kueue in their namespace, be it the model or the real one."""

    def __init__(self, namespace):
        self._namespace, self._api = namespace, Api()
        self._pods = f"{namespace.core}/pods"
        self._workloads = f"/apis/{KUEUE}/v1beta2/namespaces/{namespace.name}/workloads"

    def workloads(self):
        items = self._api.call("GET", self._workloads)["items"]
        return sorted(items, key=lambda item: item["metadata"]["creationTimestamp"])

    def sizes(self):
        """Of the Workloads that have quota, the largest first."""
        return sorted(map(_size, filter(_has_quota, self.workloads())), reverse=True)

    def used(self):
        return sum(self.sizes())

    def _wait_until_taken(self, labels):
        probe = {
            "metadata": {"name": "probe", "labels": labels},
            "spec": {"containers": [{"name": "probe", "image": "none"}]},
        }

        def is_taken():
            response = self._api.request("POST", self._pods, probe, dryRun="All")
            return response.ok and _is_gated(response.json())

        wait_until(is_taken)


class KueueModel(Queues):
    def __init__(self, namespace, quota):
        super().__init__(namespace)
        self.quota = quota
        self.mistakes = []  # what Kueue would have had to put right
        self._has_topology = False
        self._ready_timeout_s = self._requeue_limit = None
        self._admitted_at, self._unready_since, self._requeues = {}, {}, {}  # by Workload's UID
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._loop = threading.Thread(target=self._run, daemon=True)
        self._default_labels = {}
        self._webhook = contextlib.ExitStack()

    def start(self):
        self._webhook.enter_context(pod_webhook(self._namespace, self._review))
        self._wait_until_taken({QUEUE: "any"})
        self._loop.start()

    def stop(self):
        self._stop.set()
        if self._loop.is_alive():
            self._loop.join()
        self._webhook.close()
        for path in (self._pods, self._workloads):
            self._finalize(path, self._api.call("GET", path)["items"])

    def add_default_queue(self):
        self._default_labels = {QUEUE: "default"}

    def use_topology(self):
        self._has_topology = True

    def wait_for_pods_ready(self, seconds, requeue_limit):
        self._ready_timeout_s, self._requeue_limit = seconds, requeue_limit

    def preempt(self):
        """Take all quota away, until the test gives it back."""
        with self._lock:
            self.quota = 0
            for workload in self.workloads():
                while not self._evict(workload, "Preempted", "Preempted for an urgent job"):
                    workload = self._api.call("GET", self._path(self._workloads, workload))

    def _review(self, pod):
        metadata = pod["metadata"]
        labels = self._default_labels | metadata.get("labels", {})
        if QUEUE not in labels:
            return {"allowed": True}
        own_role = f"{zlib.crc32(json.dumps(pod['spec'].get('affinity')).encode()):x}"
        changes = {
            "/metadata/labels": labels,
            "/metadata/annotations": {ROLE: own_role, **metadata.get("annotations", {})},
            "/metadata/finalizers": [FINALIZER],
            "/spec/schedulingGates": [GATE, TOPOLOGY_GATE],
        }
        patch = [{"op": "add", "path": path, "value": value} for path, value in changes.items()]
        encoded = base64.b64encode(json.dumps(patch).encode()).decode()
        return {"allowed": True, "patchType": "JSONPatch", "patch": encoded}

    def _run(self):
        try:
            while not self._stop.wait(0.15):
                with self._lock:
                    self._reconcile_all()
        except Exception as error:
            self.mistakes.append(f"the model broke: {error!r}")
            raise

    def _reconcile_all(self):
        groups = {}
        for pod in self._api.call("GET", self._pods, labelSelector=QUEUE)["items"]:
            if GROUP in pod["metadata"]["labels"]:
                groups.setdefault(pod["metadata"]["labels"][GROUP], []).append(pod)
            else:
                self.mistakes.append("a pod would be admitted apart from its job")
        workloads = {workload["metadata"]["name"]: workload for workload in self.workloads()}
        for name in groups.keys() - workloads.keys():
            self._compose(name, groups[name])
        for name, workload in workloads.items():
            if name in groups:
                self._reconcile(workload, groups[name])
            else:  # the pods own it
                self._finalize(self._workloads, [workload])
                self._api.request("DELETE", f"{self._workloads}/{name}")
        self._schedule()

    def _compose(self, name, pods):
        self._finalize(self._pods, [pod for pod in pods if not _counts(pod)])
        gated = [pod for pod in pods if _counts(pod) and _is_gated(pod)]
        if not gated or len(gated) < int(gated[0]["metadata"]["annotations"][COUNT]):
            return
        labels, annotations = (gated[0]["metadata"][key] for key in ("labels", "annotations"))
        if labels.get(PRIORITY, "urgent") not in PRIORITIES:
            return
        spec = {key: gated[0]["spec"].get(key) for key in ("containers", "affinity")}
        pod_set = {
            "name": annotations[ROLE],
            "count": int(annotations[COUNT]),
            "template": {"spec": spec},
            "topologyRequest": {"required": annotations.get(REQUIRED_TOPOLOGY)},
        }
        workload = {
            "apiVersion": f"{KUEUE}/v1beta2",
            "kind": "Workload",
            "metadata": {"name": name, "finalizers": [f"{KUEUE}/resource-in-use"]},
            "spec": {
                "queueName": labels[QUEUE],
                "podSets": [pod_set],
                "priority": PRIORITIES.get(labels.get(PRIORITY), 0),
                "maximumExecutionTimeSeconds": int(labels.get(TIME_LIMIT, 0)) or None,
            },
        }
        response = self._api.request("POST", self._workloads, workload, fieldValidation="Strict")
        assert response.ok or "is being terminated" in response.text, response.text

    def _reconcile(self, workload, pods):
        [pod_set] = workload["spec"]["podSets"]
        count, active = pod_set["count"], [pod for pod in pods if _counts(pod)]
        if any(pod["metadata"]["annotations"][ROLE] != pod_set["name"] for pod in pods):
            self.mistakes.append("a pod has another role than its Workload")
        if any(pod["metadata"]["annotations"][COUNT] != str(count) for pod in pods):
            self.mistakes.append("a pod has another count than its Workload")
        # Of too many pods, Kueue first drops those that it has let go: a kubelet that comes back
        # may show one as Running again. After those it would delete the newest.
        if (held := sum(bool(pod["metadata"].get("finalizers")) for pod in active)) > count:
            self.mistakes.append(f"{held} pods count in a group of {count}")
        replaced = [pod for pod in pods if not _counts(pod)][: max(len(pods) - count, 0)]
        self._finalize(self._pods, replaced)

        succeeded = sum(pod["status"]["phase"] == "Succeeded" for pod in pods)
        live = [pod for pod in pods if not _has_ended(pod) and not _is_gated(pod)]
        if holds(workload, "Finished"):
            self._finalize(self._pods, pods)
            self._finalize(self._workloads, [workload])
        elif _is_deleted(workload):
            self._stop_pods(pods, "WorkloadDeleted")
            self._finalize(self._pods, pods)
            self._finalize(self._workloads, [workload])
        elif succeeded == count:
            self._set(workload, Finished=("True", "Succeeded", f"{succeeded} of {count}"))
        elif (evicted := holds(workload, "Evicted")) and _has_quota(workload):
            self._stop_pods(live, f"WorkloadEvictedDueTo{evicted['reason']}")
            if not any(pod["status"]["phase"] == "Running" for pod in live):
                pending = ("False", "Pending", evicted["message"])
                self._set(workload, {"admission": None}, QuotaReserved=pending, Admitted=pending)
        elif _has_quota(workload):
            self._lift_gates(workload, active)
            self._enforce_limits(workload, sum(map(_is_ready, active)) >= count)

    def _lift_gates(self, workload, pods):
        """One gate in each round, so that pods are gated for a moment after the admission."""
        pinned = [pod["spec"].get("nodeSelector", {}).get(HOSTNAME) for pod in pods]
        free = [node for node in _assigned_nodes(workload) if node not in pinned]
        for pod in pods:
            if _is_gated(pod):
                self._patch(self._pods, pod, {"spec": {"schedulingGates": [TOPOLOGY_GATE]}})
            elif _is_gated(pod, TOPOLOGY_GATE):
                selector = {"nodeSelector": {HOSTNAME: free.pop(0)}} if free else {}
                self._patch(self._pods, pod, {"spec": {"schedulingGates": None, **selector}})

    def _enforce_limits(self, workload, ready):
        uid, now = workload["metadata"]["uid"], time.monotonic()
        if ready:
            self._unready_since.pop(uid, None)
        unready_s = 0 if ready else now - self._unready_since.setdefault(uid, now)
        limit = workload["spec"].get("maximumExecutionTimeSeconds")
        if limit and now - self._admitted_at[uid] > limit:
            self._deactivate(workload, "MaximumExecutionTimeExceeded", "maximum execution time")
        elif not self._ready_timeout_s or unready_s < self._ready_timeout_s:
            self._set(workload, PodsReady=(str(ready), "Started", ""))
        elif self._requeues.get(uid, 0) >= self._requeue_limit:
            what = "maximum number of re-queuing retries"
            self._deactivate(workload, "RequeuingLimitExceeded", what)
        elif self._evict(workload, "PodsReadyTimeout", "Exceeded the PodsReady timeout"):
            self._requeues[uid] = self._requeues.get(uid, 0) + 1

    def _deactivate(self, workload, cause, what):
        if inactive := self._patch(self._workloads, workload, {"spec": {"active": False}}):
            message = f"The workload is deactivated due to exceeding the {what}"
            self._evict(inactive, f"DeactivatedDueTo{cause}", message)

    def _evict(self, workload, reason, message):
        return self._set(workload, Evicted=("True", reason, message))

    def _schedule(self):
        """By priority and then by age, with one admission in each round."""
        workloads = [w for w in self.workloads() if not (holds(w, "Finished") or _is_deleted(w))]
        admitted = list(filter(_has_quota, workloads))
        free = self.quota - sum(map(_size, admitted))
        for workload in sorted(workloads, key=lambda each: -each["spec"]["priority"]):
            if workload in admitted or workload["spec"].get("active") is False:
                continue
            nodes = self._find_nodes(workload, admitted)
            if (lack := _size(workload) - free) > 0:
                why = f"insufficient unused quota, {lack} more needed"
                self._preempt_for(workload, lack, admitted)
            elif nodes is None:
                why = 'topology "racks" has too little room'
            else:
                self._admit(workload, nodes)
                return
            self._set(workload, QuotaReserved=("False", "Pending", why))

    def _preempt_for(self, workload, lack, admitted):
        """The latest to be admitted go first, and none that the others make needless."""
        lower = [w for w in admitted if w["spec"]["priority"] < workload["spec"]["priority"]]
        victims = []
        for victim in sorted(lower, key=lambda w: -self._admitted_at[w["metadata"]["uid"]]):
            if sum(map(_size, victims)) < lack:
                victims.append(victim)
        for victim in victims[::-1]:
            if sum(map(_size, victims)) - _size(victim) >= lack:
                victims.remove(victim)
        if sum(map(_size, victims)) >= lack:
            for victim in victims:
                self._evict(victim, "Preempted", "Preempted to accommodate a workload")

    def _find_nodes(self, workload, admitted):
        """By the pod that the Workload was made from. None if they are too few."""
        if not self._has_topology:
            return []
        [pod_set] = workload["spec"]["podSets"]
        affinity = pod_set["template"]["spec"].get("affinity", {}).get("nodeAffinity", {})
        required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {})
        fields = [f for t in required.get("nodeSelectorTerms", []) for f in t["matchFields"]]
        taken = [node for field in fields for node in field["values"]]
        taken += [node for other in admitted for node in _assigned_nodes(other)]
        free = [node for node in NODES if node not in taken]
        free = free[:1] if pod_set["topologyRequest"].get("required") else free
        return free[: _size(workload)] if len(free) >= _size(workload) else None

    def _admit(self, workload, nodes):
        assignment = {"name": workload["spec"]["podSets"][0]["name"]}
        if nodes:
            one = {"domainCount": 1, "podCounts": {"universal": 1}}
            slices = [one | {"valuesPerLevel": [{"universal": node}]} for node in nodes]
            assignment["topologyAssignment"] = {"levels": [HOSTNAME], "slices": slices}
        admission = {"admission": {"clusterQueue": "model", "podSetAssignments": [assignment]}}
        yes, no = ("True", "Admitted", ""), ("False", "QuotaReserved", "")
        uid = workload["metadata"]["uid"]
        self._admitted_at[uid] = self._unready_since[uid] = time.monotonic()
        self._set(workload, admission, QuotaReserved=yes, Admitted=yes, Evicted=no)

    def _stop_pods(self, pods, reason):
        for pod in pods:
            if not _is_deleted(pod):
                target = {"type": "TerminationTarget", "status": "True", "reason": reason}
                conditions = [*pod["status"].get("conditions", []), target]
                self._patch(self._pods, pod, {"status": {"conditions": conditions}}, "/status")
                self._api.request("DELETE", f"{self._pods}/{pod['metadata']['name']}")

    def _set(self, workload, more=None, **changes):
        """False if the Workload has changed since it was read."""
        before = {c["type"]: c for c in workload.get("status", {}).get("conditions", [])}
        now = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        after = dict(before)
        for kind, values in changes.items():
            fields = dict(zip(("status", "reason", "message"), values, strict=True))
            after[kind] = {"type": kind, "lastTransitionTime": now} | before.get(kind, {}) | fields
        if after == before:
            return True
        body = {
            "metadata": {"resourceVersion": workload["metadata"]["resourceVersion"]},
            "status": {"conditions": list(after.values()), **(more or {})},
        }
        return bool(self._patch(self._workloads, workload, body, "/status"))

    def _finalize(self, path, items):
        for item in items:
            if item["metadata"].get("finalizers"):
                self._patch(path, item, {"metadata": {"finalizers": None}})

    def _patch(self, path, item, body, subresource=""):
        response = self._api.request("PATCH", self._path(path, item) + subresource, body)
        assert response.ok or response.status_code in (404, 409), response.text
        return response.ok and response.json()

    def _path(self, path, item):
        return f"{path}/{item['metadata']['name']}"
