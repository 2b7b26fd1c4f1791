"""Creates the jobs of `submit` on the cluster, and follows one."""

import contextlib
import shlex

import typer

from trainshed_client import creating, text, uploading
from trainshed_client.access import storage_pod
from trainshed_client.cli import following, options, printing, progress
from trainshed_client.cli.building import Manifest, Prepared
from trainshed_client.cli.exit_codes import ExitCode
from trainshed_client.client import Client
from trainshed_client.errors import JobExistsError, JobNotFoundError, NoStorageError
from trainshed_client.job import Job
from trainshed_client.logs import merging
from trainshed_client.packing.snapshots import Snapshot

_UNSEEN = (
    "the operator has not seen the job yet. If the cluster has no default storage, the job will"
    " end before any pod is made"
)


def submit(
    ctx: typer.Context, prepared: Prepared, *, replace: bool, follow: bool, output: str | None
) -> None:
    notes = prepared.notes
    for manifest in prepared.jobs:
        client = options.connect(ctx, manifest["metadata"].get("namespace"))
        try:
            if prepared.snapshot:
                _check_first(client, manifest, replace)
                printing.err(*notes)
                _upload(client, manifest, prepared.snapshot)
                notes = []
            job = _create(client, manifest, replace)
            printing.err(*notes)
            notes = []
            if follow:
                raise typer.Exit(_follow(ctx, client, job))
        except NoStorageError:
            raise NoStorageError("--storage") from None
        if job.requires_default_storage and not job.state:
            printing.notice(_UNSEEN)
        if job.lacks_runtime:
            printing.notice(f"job {job.name} waits. {job.status.message}")
        if output:
            printing.stored_job(job.manifest, output, among_others=len(prepared.jobs) > 1)
        else:
            printing.out(job.name)
            printing.err(f"Submitted. Follow it with: {_command(ctx, job, 'logs', '-f')}")


def _upload(client: Client, manifest: Manifest, snapshot: Snapshot) -> None:
    reaching = storage_pod.of_manifest(client.api, client.namespace, manifest, printing.notice)
    with reaching as session, progress.Transfer("Sending the code") as show:
        sent = uploading.upload(session, snapshot, show)
    printing.err(f"Sent {text.amount(sent)} of code that storage lacked.")


def _check_first(client: Client, manifest: Manifest, replace: bool) -> None:
    """A refusal should not come after the upload."""
    try:
        client.submit(manifest, dry_run=True)
    except JobExistsError as error:
        _replaceable(client, manifest, replace, error)


def _create(client: Client, manifest: Manifest, replace: bool) -> Job:
    try:
        return client.submit(manifest)
    except JobExistsError as error:
        # The server looks for a namesake last, so the new job is known to be valid.
        if old := _replaceable(client, manifest, replace, error):
            with contextlib.suppress(JobNotFoundError):
                client.delete(old.name)
        return client.submit(manifest)


def _replaceable(
    client: Client, manifest: Manifest, replace: bool, error: JobExistsError
) -> Job | None:
    """The job's namesake, unless it has gone. Raises if it must stay."""
    try:
        old = client.get(manifest["metadata"].get("name", ""))
    except JobNotFoundError:
        return None
    if not (old.has_ended and replace):
        advice = "add --replace" if old.has_ended else "abort it and add --replace"
        state = f" ({old.state})" if old.state else ""
        raise JobExistsError(f"{error}{state}: give another --name, or {advice}") from None
    return old


def _follow(ctx: typer.Context, client: Client, job: Job) -> ExitCode:
    try:
        printing.err(f"Job {job.name} is in namespace {job.namespace}. Ctrl-C leaves it running.")
        job = following.print_logs(job, merging.events(client.api, job, follow=True))
        creating.refuse_without_storage(client.api, job)  # the operator was late
        return following.print_outcome(job)
    except KeyboardInterrupt:
        printing.err(
            f"\nJob {job.name} goes on.",
            f"  To follow it: {_command(ctx, job, 'logs', '-f')}",
            f"  To end it:    {_command(ctx, job, 'abort')}",
        )
        return ExitCode.INTERRUPTED


def _command(ctx: typer.Context, job: Job, *words: str) -> str:
    """One that reaches this job from the same shell."""
    given = {flag: options.chosen(ctx, flag) for flag in ("context", "kubeconfig")}
    flags = [word for flag, value in given.items() if value for word in (f"--{flag}", value)]
    program = ctx.find_root().info_name
    return f"{program} {shlex.join([*words, job.name, '-n', job.namespace, *flags])}"
