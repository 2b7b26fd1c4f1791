"""Finds or makes a pod that reaches a job's storage. It is made with the user's own rights.

The pod ends once it is idle, and belongs to a batch Job, with which Kubernetes then deletes it.
"""

import contextlib
import copy
import functools
import hashlib
import json
import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from trainshed.protocol.job import SCRATCH_DIR
from trainshed_client import tracking
from trainshed_client.access import timer
from trainshed_client.access.session import Session
from trainshed_client.credentials import secret_env
from trainshed_client.errors import ClusterError, NoStorageError, StorageError, WaitTimeoutError
from trainshed_client.job import Job
from trainshed_client.kube import admission, api, pod_exec
from trainshed_client.kube.api import Body
from trainshed_client.kube.api_errors import ApiError
from trainshed_operator.api import names
from trainshed_operator.api.runtime_ref import NO_RUNTIME, TakenRuntime
from trainshed_operator.workers.manifests import storage_pod, template

IDLE_S = 60
LONGEST_LIFE_S = 3600  # a transfer that lasts longer goes on in a new pod
START_PATIENCE_S = 900.0  # the image may have to be pulled

_OPERATOR_PATIENCE_S = 15.0
_CREATION_PATIENCE_S = 30.0
_MENTION_AFTER_S = 8.0
_POLL_S = 0.05
_BUSY_FILE = f"{SCRATCH_DIR}/busy"
_PATH_ANNOTATION = f"{names.GROUP}/storage-path"
_HOPELESS = ("ErrImage", "ImagePull", "InvalidImageName", "CreateContainer", "RunContainer")
_IDLE = f"""
import os, signal, time
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
open("{_BUSY_FILE}", "a").close()
while time.time() < os.stat("{_BUSY_FILE}").st_mtime + {IDLE_S}:
    time.sleep(1)
"""
# Another command that shares the pod touches the file again within this time, and so keeps it.
_LAST_CALL_S = 7
_END_SOON = (
    *("python3", "-I", "-c"),
    f"import os, time; os.utime('{_BUSY_FILE}', (time.time() - {IDLE_S - _LAST_CALL_S},) * 2)",
)

_OF_SPEC = ("image", "env", "podTemplate", "runtimeRef")
_NO_RUNTIME = {"name": NO_RUNTIME}

Say = Callable[[str], None]


def of_job(cluster: api.Api, job: Job, say: Say, patience_s: float = START_PATIENCE_S) -> Session:
    if not job.storage_path:
        raise StorageError(f"job {job.name} has no storage")
    spec = job.raw_spec | {"runConfig": {"storagePath": job.storage_path}}
    if job.raw_status.get("image"):  # it has taken its runtime, or none, whatever there is now
        spec["runtimeRef"] = _NO_RUNTIME
    manifest, taken = job.manifest | {"spec": spec}, job.raw_status.get("runtime")
    maker = _Maker(cluster, job.namespace, manifest, say, patience_s, taken)
    return Session(cluster, job.namespace, maker.locate)


@contextlib.contextmanager
def of_manifest(
    cluster: api.Api,
    namespace: str,
    manifest: Mapping[str, Any],
    say: Say,
    patience_s: float = START_PATIENCE_S,
) -> Iterator[Session]:
    """For a job that is about to be made, and may need the quota that the pod holds."""
    maker = _Maker(cluster, namespace, manifest, say, patience_s)
    with Session(cluster, namespace, maker.locate) as session:
        yield session
    with contextlib.suppress(ClusterError):  # then it ends a minute later
        if maker.pod and cluster.items(api.path("resourcequotas", namespace), {})[0]:
            pod_exec.run(cluster, namespace, maker.pod, names.TRAINER_CONTAINER, _END_SOON)


class _Maker:
    def __init__(
        self,
        cluster: api.Api,
        namespace: str,
        manifest: Mapping[str, Any],
        say: Say,
        patience_s: float,
        runtime: Body | None = None,  # a job's status.runtime, in place of the manifest's
    ) -> None:
        self._cluster, self._namespace = cluster, namespace
        self._say, self._patience_s = say, patience_s
        self._tried: set[str] = set()
        self.pod: str | None = None  # the latest
        whole = manifest["spec"]
        self._spec = {key: whole[key] for key in _OF_SPEC if key in whole}
        path = whole.get("runConfig", {}).get("storagePath") or "default"
        self._spec["runConfig"] = {"storagePath": path}
        self._runtime = runtime
        # A policy may ask for the team's labels. GitOps tools would prune what bears theirs.
        self._labels = storage_pod.without_queues(Job({**manifest}).own_labels)

    def locate(self) -> tuple[str, str, str]:
        name = f"trainshed-storage-{secrets.token_hex(4)}"
        split = secret_env.split({"metadata": {"name": name}, "spec": self._spec})
        ask = functools.cache(lambda: self._ask_operator(name, split.job["spec"]))
        # A runtime may have been edited since a pod was made, which only the operator can tell.
        is_settled = self._spec.get("runtimeRef") == _NO_RUNTIME
        key = self._key(self._runtime if is_settled else ask()["runtime"])
        label = f"{names.STORAGE_POD_LABEL}={key}"
        # We are asked again only if a pod has failed us. One that has just ended still looks well.
        untried = (pod for pod in self._pods(label) if pod["metadata"]["name"] not in self._tried)
        found = next(filter(_is_running, untried), None)
        metadata = (found or self._make(name, split, self._admitted(name, key, ask())))["metadata"]
        self._tried.add(metadata["name"])
        self.pod = metadata["name"]
        return metadata["name"], metadata["annotations"][_PATH_ANNOTATION], _BUSY_FILE

    def _key(self, runtime: Body | None) -> str:
        """Commands with the same one share a pod."""
        digest = TakenRuntime.model_validate(runtime).digest if runtime else None
        made_from = self._spec | {"runtimeRef": digest}
        return hashlib.sha256(json.dumps(made_from, sort_keys=True).encode()).hexdigest()[:12]

    def _make(self, name: str, split: secret_env.Split, pod: Body) -> Body:
        limits = {"activeDeadlineSeconds": LONGEST_LIFE_S, "ttlSecondsAfterFinished": 0}
        owner = self._create_job(name, limits | {"backoffLimit": 0, "template": pod})
        try:
            if split.values:
                secret = split.secret()
                secret["metadata"]["ownerReferences"] = [owner]
                try:
                    self._post("secrets", secret)
                except ClusterError as error:
                    raise StorageError(split.without_values(str(error))) from None
            return self._await_start(name)
        except BaseException:
            self._delete("jobs", name)
            raise

    def _ask_operator(self, name: str, spec: Body) -> Body:
        """By a TrainJob that lasts a moment. Should we die, its owner takes it along."""
        owner = self._create_job(f"{name}-request", timer.spec(IDLE_S))
        try:
            labels = self._labels | {names.STORAGE_REQUEST_LABEL: "true"}
            metadata: Body = {"name": name, "labels": labels, "ownerReferences": [owner]}
            if self._runtime:
                metadata["annotations"] = {names.RUNTIME_ANNOTATION: json.dumps(self._runtime)}
            asking = {
                "apiVersion": names.API_VERSION,
                "kind": names.KIND,
                "metadata": metadata,
                "spec": spec | {"command": ["true"], "suspend": True},
            }
            return self._read_answer(self._await_answer(Job(self._post(names.PLURAL, asking))))
        finally:
            self._delete(names.PLURAL, name)
            self._delete("jobs", owner["name"])

    def _read_answer(self, status: Body) -> Body:
        if status.get("reason") == "StorageNotConfigured":
            raise NoStorageError("runConfig.storagePath")
        if status["state"] == "Errored":
            raise StorageError(f"no pod can be made to reach the storage: {status.get('message')}")
        answer: Body = status.get("controller", {}).get("storagePod", {})
        if answer.get("version") != storage_pod.FORMAT_VERSION:
            raise StorageError("cannot reach the storage: the operator is of another release")
        if revision := answer.get("revision"):  # since a runtime's variables may be credentials
            where = api.path("controllerrevisions", self._namespace, revision)
            try:
                answer = self._cluster.call("GET", where)["data"]
            except ApiError as error:
                raise StorageError(f"cannot make a pod to reach the storage: {error}") from None
        return answer | {"runtime": status.get("runtime")}

    def _await_answer(self, asked: Job) -> Body:
        changes = tracking.changes(self._cluster, asked, _OPERATOR_PATIENCE_S)
        with contextlib.suppress(WaitTimeoutError), contextlib.closing(changes):
            return next(one.raw_status for one in changes if isinstance(one, Job) and one.state)
        raise StorageError("cannot reach the storage: the operator does not answer")

    def _admitted(self, name: str, key: str, answer: Body) -> Body:
        """A dry run, since a batch Job says nothing of pods that are refused."""
        pod: Body = answer["pod"]
        pod["spec"]["containers"][0]["command"] = ["python3", "-I", "-c", _IDLE]
        pod["metadata"]["labels"] |= self._labels | {names.STORAGE_POD_LABEL: key}
        pod["metadata"].setdefault("annotations", {})[_PATH_ANNOTATION] = answer["path"]
        written = copy.deepcopy(self._spec.get("podTemplate") or {})
        template.trainer(written).pop("resources", None)  # those are for the workers
        named = pod | {"metadata": pod["metadata"] | {"name": name}}
        try:
            fitted = admission.admissible(self._cluster, self._namespace, named, written)
        except ApiError as error:
            raise StorageError(f"cannot make a pod to reach the storage: {error}") from None
        del fitted["metadata"]["name"]
        return fitted

    def _await_start(self, name: str) -> Body:
        began, said = time.monotonic(), ""
        while True:
            pod = next(iter(self._pods(f"batch.kubernetes.io/job-name={name}")), None)
            if pod and _is_running(pod):
                return pod
            waited_s, (word, why) = time.monotonic() - began, _obstacle(pod)
            is_hopeless = word.startswith(_HOPELESS) or word == "Ended" or '" not found' in why
            if (is_hopeless and waited_s > 3) or waited_s > (
                self._patience_s if pod else _CREATION_PATIENCE_S
            ):
                raise StorageError(f"the pod that reaches the storage cannot start: {why or word}")
            if waited_s > _MENTION_AFTER_S and word != said:
                self._say(f"waiting for a pod to reach the storage: {why or word}")
                said = word
            time.sleep(_POLL_S if waited_s < _MENTION_AFTER_S else 1)

    def _pods(self, selector: str) -> list[Body]:
        return self._cluster.items(api.path("pods", self._namespace), {"labelSelector": selector})[
            0
        ]

    def _create_job(self, name: str, spec: Body) -> Body:
        """Returns a reference to it."""
        kind = {"apiVersion": "batch/v1", "kind": "Job"}
        made = self._post(
            "jobs", kind | {"metadata": {"name": name, "labels": self._labels}, "spec": spec}
        )
        return kind | {"name": name, "uid": made["metadata"]["uid"]}

    def _post(self, plural: str, body: Body) -> Body:
        try:
            return self._cluster.call("POST", api.path(plural, self._namespace), body)
        except ApiError as error:
            raise StorageError(f"cannot make a pod to reach the storage: {error}") from None

    def _delete(self, plural: str, name: str) -> None:
        with contextlib.suppress(ClusterError):  # then it goes by itself
            where = api.path(plural, self._namespace, name)
            self._cluster.call("DELETE", where, {"propagationPolicy": "Background"})


def _is_running(pod: Body) -> bool:
    return tracking.trainer_state(pod) == "running" and "deletionTimestamp" not in pod["metadata"]


def _obstacle(pod: Body | None) -> tuple[str, str]:
    """A word, and what the cluster says."""
    if pod is None:
        return (
            "Missing",
            "its batch Job has no pod. A queue may hold it, or its image lacks python3",
        )
    status = pod.get("status", {})
    for condition in status.get("conditions", ()):
        if condition["type"] == "PodScheduled" and condition["status"] == "False":
            return "Unschedulable", condition.get("message", "")
    for container in status.get("containerStatuses", ()):
        if ended := container.get("state", {}).get("terminated"):
            return "Ended", ended.get("message") or f"it exited with {ended.get('exitCode')}"
        if waiting := container.get("state", {}).get("waiting"):
            return waiting.get("reason", "Pending"), waiting.get("message", "")
    return "Pending", ""
