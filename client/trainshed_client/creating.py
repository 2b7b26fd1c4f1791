"""Creates a job and its Secret, both or neither, and deletes one that has no storage."""

import contextlib
import secrets
from collections.abc import Callable
from typing import Any

from trainshed_client import errors, tracking
from trainshed_client.credentials import secret_env
from trainshed_client.job import Job
from trainshed_client.kube import api, api_errors

OPERATOR_PATIENCE_S = 15.0


def create(
    cluster: api.Api,
    namespace: str,
    manifest: dict[str, Any],
    post: Callable[[dict[str, Any]], Job],
    dry_run: bool,
) -> Job:
    # A name of its own, since the Secret of a namesake that was just deleted may linger.
    split = secret_env.split(manifest, f"-{secrets.token_hex(4)}")
    _post_secret(cluster, namespace, split, owner=None)
    job = post(split.job)
    if dry_run:
        return job
    try:
        # Second, so that it has its owner from the start and no crash can leave it behind.
        _post_secret(cluster, namespace, split, owner=job)
        if job.requires_default_storage or "runtimeRef" in job.raw_spec:
            job = _once_seen(cluster, job)
    except BaseException:
        _roll_back(cluster, job)
        raise
    refuse_without_storage(cluster, job)
    return job


def refuse_without_storage(cluster: api.Api, job: Job) -> None:
    if job.lacks_storage:
        _roll_back(cluster, job)
        raise errors.NoStorageError("runConfig.storagePath")


def _post_secret(
    cluster: api.Api, namespace: str, split: secret_env.Split, owner: Job | None
) -> None:
    """With no owner it only asks, so that a refusal comes before there is a job."""
    if not split.values:
        return
    body = split.secret(owner.manifest["metadata"] if owner else None)
    query = {} if owner else {"dryRun": "All"}
    try:
        cluster.call("POST", api.path("secrets", namespace), body, query)
    except api_errors.ApiError as error:
        said = split.without_values(str(error))
        if error.code not in (403, *api_errors.INVALID):
            raise errors.ClusterError(said) from None
        raise errors.ClusterError(
            f"cannot create a Secret for {', '.join(split.values)}, which anyone who reads the"
            f" job would see in it ({said}). Ask for the right to create Secrets in namespace"
            f" {namespace}, or name one that exists: --secret NAME=SECRET:KEY, or valueFrom"
        ) from None


def _once_seen(cluster: api.Api, job: Job) -> Job:
    """Only the operator knows the defaults and runtimes. If it is silent, the job waits for it."""
    with (
        contextlib.suppress(errors.WaitTimeoutError, errors.ClusterError),
        contextlib.closing(tracking.changes(cluster, job, OPERATOR_PATIENCE_S)) as changes,
    ):
        for event in changes:
            job = event if isinstance(event, Job) else job
            is_held = job.lacks_storage or job.lacks_runtime
            if is_held or job.state not in (None, "Initializing", "ShuttingDown"):
                break
    return job


def _roll_back(cluster: api.Api, job: Job) -> None:
    """If that fails too, the first error is the one to tell, and the job cannot start anyway."""
    where = api.path("trainjobs", job.namespace, job.name)
    with contextlib.suppress(errors.ClusterError):
        cluster.call("DELETE", where, {"preconditions": {"uid": job.uid}})
