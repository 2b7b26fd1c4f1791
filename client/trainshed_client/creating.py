"""Creates a job and its Secret, both or neither, and takes back one that has no storage."""

import contextlib
import secrets
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from trainshed_client import concealing, errors
from trainshed_client.job import Job
from trainshed_client.kube import api, refusals

if TYPE_CHECKING:
    from trainshed_client.client import Client

OPERATOR_PATIENCE_S = 15.0


def create(
    client: "Client", manifest: dict[str, Any], post: Callable[[dict[str, Any]], Job], dry_run: bool
) -> Job:
    # A name of its own, since the Secret of a namesake that was just deleted may linger.
    hidden = concealing.conceal(manifest, f"-{secrets.token_hex(4)}")
    _post_secret(client, hidden, owner=None)
    job = post(hidden.job)
    if dry_run:
        return job
    try:
        # Second, so that it has its owner from the start and no crash can leave it behind.
        _post_secret(client, hidden, owner=job)
        job = _judged(client, job) if job.insists_on_default_storage else job
    except BaseException:
        _take_back(client, job)
        raise
    refuse_without_storage(client, job)
    return job


def refuse_without_storage(client: "Client", job: Job) -> None:
    if job.lacks_storage:
        _take_back(client, job)
        raise errors.NoStorageError("runConfig.storagePath")


def _post_secret(client: "Client", hidden: concealing.Concealed, owner: Job | None) -> None:
    """With no owner it only asks, so that a refusal comes before there is a job."""
    if not hidden.values:
        return
    body = hidden.secret(owner.manifest["metadata"] if owner else None)
    query = {} if owner else {"dryRun": "All"}
    try:
        client.api.call("POST", api.path("secrets", client.namespace), body, query)
    except refusals.ApiError as error:
        said = hidden.without_values(str(error))
        if error.code not in (403, *refusals.INVALID):
            raise errors.ClusterError(said) from None
        raise errors.ClusterError(
            f"cannot create a Secret for {', '.join(hidden.values)}, which anyone who reads the"
            f" job would see in it ({said}). Ask for the right to create Secrets in namespace"
            f" {client.namespace}, or name one that exists: --secret NAME=SECRET:KEY, or valueFrom"
        ) from None


def _judged(client: "Client", job: Job) -> Job:
    """Only the operator knows whether there is a default. If it is silent, the job waits for it."""
    with (
        contextlib.suppress(errors.WaitTimeoutError, errors.ClusterError),
        contextlib.closing(client.changes(job, OPERATOR_PATIENCE_S)) as changes,
    ):
        for event in changes:
            job = event if isinstance(event, Job) else job
            if job.state not in (None, "Initializing", "ShuttingDown"):
                break
    return job


def _take_back(client: "Client", job: Job) -> None:
    """If that fails too, the first error is the one to tell, and the job cannot start anyway."""
    where = api.path("trainjobs", job.namespace, job.name)
    with contextlib.suppress(errors.ClusterError):
        client.api.call("DELETE", where, {"preconditions": {"uid": job.uid}})
