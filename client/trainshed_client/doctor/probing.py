"""Runs one probe job, and removes it. Should we die, its owner expires and takes it along."""

import contextlib
import math
import secrets
import time
from collections.abc import Callable

from trainshed_client import tracking
from trainshed_client.access import timer
from trainshed_client.client import Client
from trainshed_client.doctor import obstacles
from trainshed_client.doctor.facts import Body, Trial
from trainshed_client.errors import ClusterError, ManifestError
from trainshed_client.job import Job
from trainshed_client.kube import api
from trainshed_client.kube.api_errors import ApiError
from trainshed_client.specs.request import merged
from trainshed_operator.api import names
from trainshed_operator.workers.manifests import storage_pod

OUTLIVES_S = 10  # so that we, and not a deadline, end a probe that we are still watching
REMOVAL_PATIENCE_S = 20.0

_POLL_S = 0.2
_MENTION_AFTER_S = 8.0


def run(client: Client, manifest: Body, timeout_s: float, say: Callable[[str], None]) -> Trial:
    name, life_s = f"trainshed-doctor-{secrets.token_hex(4)}", math.ceil(timeout_s) + OUTLIVES_S
    own = {"metadata": {"name": name}, "spec": {"activeDeadlineSeconds": life_s}}
    manifest = merged(manifest, own)
    with contextlib.ExitStack() as made:
        made.callback(_delete, client, "jobs", name, "Background")
        manifest["metadata"]["ownerReferences"] = _make_timer(client, manifest, life_s)
        made.callback(_remove, client, name, say)
        try:
            job = client.submit(manifest)
        except (ManifestError, ClusterError) as error:
            if isinstance(error, ApiError) and not error.code:
                raise
            return Trial(refusal=str(error))
        began = time.monotonic()
        job = _await_outcome(client, job, began + timeout_s, say)
        pods = []
        with contextlib.suppress(ApiError):
            pods = tracking.pods_of(client.api, job)
        return Trial(job=job, waited_s=time.monotonic() - began, pods=pods)


def _make_timer(client: Client, manifest: Body, life_s: int) -> list[Body]:
    """If the user may make no batch Job, the probe has only its own deadline."""
    kind, name = {"apiVersion": "batch/v1", "kind": "Job"}, manifest["metadata"]["name"]
    labels = storage_pod.without_queues(manifest["metadata"]["labels"])
    body = kind | {"metadata": {"name": name, "labels": labels}, "spec": timer.spec(life_s)}
    try:
        made = client.api.call("POST", api.path("jobs", client.namespace), body)
    except ApiError:
        return []
    return [kind | {"name": name, "uid": made["metadata"]["uid"]}]


def _await_outcome(client: Client, job: Job, deadline: float, say: Callable[[str], None]) -> Job:
    """Until it ends, or an obstacle has lasted. It polls, so that it needs no right but get."""
    is_request = names.STORAGE_REQUEST_LABEL in job.manifest["metadata"]["labels"]
    remedy, since, said = None, time.monotonic(), None
    while not (job.has_ended or (is_request and job.state)):
        obstacle, now = obstacles.find(job.raw_status), time.monotonic()
        if obstacle.finding.remedy != remedy:  # it names the kind, while the message may vary
            remedy, since = obstacle.finding.remedy, now
        if now >= min(deadline, since + obstacle.patience_s):
            break
        message = job.raw_status.get("message")
        if now > since + _MENTION_AFTER_S and message != said and not job.raw_status.get("attempt"):
            say(f"waiting for the probe: {(said := message)}")
        time.sleep(_POLL_S)
        try:
            job = client.get(job.name)
        except ApiError as error:
            if not error.is_retryable or time.monotonic() >= deadline:
                raise
    return job


def _remove(client: Client, name: str, say: Callable[[str], None]) -> None:
    """In the foreground, so that the job is gone only once its pods have cleaned up and gone."""
    deadline = time.monotonic() + REMOVAL_PATIENCE_S
    if _delete(client, names.PLURAL, name, "Foreground"):
        with contextlib.suppress(ClusterError):  # as when it is gone
            while time.monotonic() < deadline:
                client.get(name)
                time.sleep(_POLL_S)
            say(f"job {name} is still being deleted")


def _delete(client: Client, plural: str, name: str, policy: str) -> bool:
    try:
        where = api.path(plural, client.namespace, name)
        client.api.call("DELETE", where, {"propagationPolicy": policy})
    except ApiError:  # it was never made, or it goes by itself
        return False
    return True
