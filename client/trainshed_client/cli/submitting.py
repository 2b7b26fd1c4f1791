"""`submit`: from a script in a directory to a running job."""

import contextlib
import enum
import json
import os
import pathlib
import posixpath
import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from trainshed_client.cli import options, printing, wrapping
from trainshed_client.cli.exit_codes import ExitCode
from trainshed_client.cli.options import option
from trainshed_client.errors import JobExistsError, JobNotFoundError, ManifestError, NoStorageError
from trainshed_client.job import DEFAULT_STORAGE, Job

if TYPE_CHECKING:
    from trainshed_client.client import Client
    from trainshed_client.concealing import Concealed
    from trainshed_client.manifests import Loaded
    from trainshed_client.requesting import Request

app = typer.Typer()

Manifest = dict[str, Any]

_UNJUDGED = (
    "the operator has not seen the job yet. If the cluster has no default storage, the job will"
    " end before any pod is made"
)


class Format(enum.StrEnum):
    NAME = "name"
    JSON = "json"
    YAML = "yaml"


@app.command(cls=wrapping.Wrapper)
def submit(
    ctx: typer.Context,
    command: Annotated[
        list[str] | None, typer.Argument(help="What each worker runs, such as python train.py.")
    ] = None,
    filename: Annotated[
        str | None,
        option("--filename", "-f", takes="FILE", says="A manifest, or -. Options win over it."),
    ] = None,
    function: options.Function = None,
    config: options.Config = None,
    launch: options.Launch = None,
    name: Annotated[
        str | None, option(says="The job's name. If unset, the script's and a random suffix.")
    ] = None,
    image: Annotated[str | None, option(says="An image with python3 and your libraries.")] = None,
    workers: Annotated[
        str | None,
        option("--workers", "-w", takes="N|MIN:MAX", says="How many, or an elastic range."),
    ] = None,
    min_workers: options.MinWorkers = None,
    max_workers: options.MaxWorkers = None,
    workers_per_pod: Annotated[int | None, option(says="Workers that share a pod.")] = None,
    spare_pods: options.SparePods = None,
    gpu: options.Gpu = False,
    gpus_per_worker: options.GpusPerWorker = None,
    accelerator: Annotated[str | None, option(says="The kind of GPU, such as H100.")] = None,
    cpu: Annotated[str | None, option(takes="CORES", says="For each worker.")] = None,
    memory: Annotated[str | None, option(takes="SIZE", says="For each worker, as in 16Gi.")] = None,
    env: options.Env = None,
    secret: Annotated[
        list[str] | None, option(takes="NAME=SECRET:KEY", says="A variable from a Secret.")
    ] = None,
    storage: options.Storage = None,
    keep: options.Keep = None,
    run_name: options.RunName = None,
    max_failures: options.MaxFailures = None,
    queue: Annotated[str | None, option(says="The Kueue queue to wait in.")] = None,
    label: Annotated[
        list[str] | None, option("--label", "-l", takes="NAME=VALUE", says="A label for the job.")
    ] = None,
    working_dir: Annotated[
        pathlib.Path | None, option(takes="DIR", says="What to pack, if not this directory.")
    ] = None,
    pack: Annotated[
        bool | None, option(says="Send the directory's files along. The default, except with -f.")
    ] = None,
    follow: Annotated[
        bool,
        option("--follow/--no-follow", says="Print the logs, and exit as the job does (default)."),
    ] = True,
    detach: Annotated[bool, option("--detach", "-d", says="The same as --no-follow.")] = False,
    replace: Annotated[
        bool, option("--replace", says="First delete a job of the same name, if it has ended.")
    ] = False,
    dry_run: Annotated[
        bool, option("--dry-run", says="Only print the manifest. Needs no cluster.")
    ] = False,
    output: Annotated[
        Format | None, option("--output", "-o", says="Print the job so, and do not follow it.")
    ] = None,
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Pack this directory, start a job, and follow it.

    \b
    trainshed submit --workers 4 --gpu -- python train.py --lr 0.1
    trainshed submit -f job.yaml
    """
    from trainshed_client import concealing, requesting

    request = requesting.Request(
        command=command or (),
        function=function,
        config=config,
        launch=launch,
        name=name,
        image=image,
        size=requesting.Size(workers=workers, least=min_workers, most=max_workers),
        workers_per_pod=workers_per_pod,
        spare_pods=spare_pods,
        gpu=gpu,
        gpus_per_worker=gpus_per_worker,
        accelerator=accelerator,
        cpu=cpu,
        memory=memory,
        env=env or (),
        secrets=secret or (),
        labels=label or (),
        storage=storage,
        keep=keep or (),
        run_name=run_name,
        max_failures=max_failures,
        queue=queue,
    )
    if working_dir and pack is False:
        raise typer.BadParameter("--working-dir says what to pack: leave out --no-pack")
    packs = bool(working_dir or not filename) if pack is None else pack
    notes: list[str] = []  # held back, so that a refusal is the only line
    loaded = _load(filename, notes) if filename else None
    jobs = _manifests(request, filename, [*loaded.jobs] if loaded else [None])
    if packs:
        _pack(working_dir or pathlib.Path(), jobs, notes)
    for each_job in jobs:
        notes += shape(request, each_job["spec"])
    _set_namespace(jobs, options.chosen(ctx, "namespace"))
    concealed = [concealing.conceal(job) for job in jobs]
    for each in concealed:
        notes += _check(each, loaded, dry_run=dry_run)
    if dry_run:
        printing.err(*notes)
        printing.objects([each.job for each in concealed], output or Format.YAML)
        return
    follows = follow and not detach and not output
    if len(jobs) > 1 and follows:
        raise typer.BadParameter(f"{filename} holds {len(jobs)} jobs: add --detach")
    if not (name or filename):
        jobs[0]["metadata"]["generateName"] = jobs[0]["metadata"].pop("name") + "-"
    for manifest in jobs:
        client = options.connect(ctx, manifest["metadata"].get("namespace"))
        try:
            job = _create(client, manifest, replace)
            printing.err(*notes)
            notes.clear()
            if follows:
                raise typer.Exit(_follow(ctx, client, job))
        except NoStorageError:
            raise NoStorageError("--storage") from None
        if job.insists_on_default_storage and not job.state:
            printing.notice(_UNJUDGED)
        if output:
            printing.stored_job(job.manifest, output, among_others=len(jobs) > 1)
        else:
            printing.out(job.name)
            printing.err(f"Submitted. Follow it with: {_command(ctx, job, 'logs', '-f')}")


def _manifests(
    request: "Request", filename: str | None, bases: list[Manifest | None]
) -> list[Manifest]:
    if request.name and len(bases) > 1:
        raise typer.BadParameter(f"{filename} holds {len(bases)} jobs: leave out --name")
    jobs = [build(request, base) for base in bases]
    if request.command:  # a program that knows nothing of us saves where it stands
        for job in jobs:
            job["spec"].setdefault("runConfig", {}).setdefault("storagePath", DEFAULT_STORAGE)
    return jobs


def build(request: "Request", base: Manifest | None) -> Manifest:
    with _as_usage_errors():
        return request.manifest(os.environ, base)


def shape(request: "Request", spec: Manifest, *, is_local: bool = False) -> list[str]:
    """Settle the size and the pods that the options leave open. Returns what to say."""
    from trainshed_client import sizing

    def read(path: str) -> str | None:
        if is_local and not spec.get("files"):
            is_file = os.path.isfile(path) and os.access(path, os.R_OK)
            return _start_of(path) if is_file else None
        text: str | None = spec.get("files", {}).get(posixpath.normpath(path))
        return text

    gpus = 0
    if is_local and request.command and spec.get("scalingConfig", {}).get("useGpu"):
        from trainshed_client.local import host

        gpus = len(host.survey(with_gpus=True).gpus)
    with _as_usage_errors():
        # A manifest means here what it means to kubectl.
        notes = sizing.from_launcher(spec, read, gpus) if request.command else []
        if request.launch and spec["launch"] == "PerPod":
            sizing.in_one_pod(spec)
    return notes


def _start_of(path: str) -> str:
    with open(path, encoding="utf-8", errors="replace") as file:
        return file.read(1 << 20)  # a command may also name a large binary


@contextlib.contextmanager
def _as_usage_errors() -> Iterator[None]:
    from trainshed_client import requesting

    try:
        yield
    except requesting.OptionError as error:
        raise typer.BadParameter(str(error)) from None


def _pack(directory: pathlib.Path, jobs: list[Manifest], notes: list[str]) -> None:
    from trainshed_client import packing, requesting
    from trainshed_client.views import text

    packed = packing.pack(directory, json.dumps([job["spec"] for job in jobs], ensure_ascii=False))
    files = {n: t for n, t in packed.files.items() if not printing.goes_to(directory / n)}
    notes += [f"Packed {text.counted(len(files), 'file')}.", *packed.left_out]
    for job in jobs:
        if files:
            job["spec"]["files"] = job["spec"].get("files", {}) | files
        notes += requesting.doubts(job["spec"])


def _load(filename: str, notes: list[str]) -> "Loaded":
    from trainshed_client import manifests

    loaded = manifests.read(filename, partial=True)
    notes += loaded.warnings
    if loaded.others:
        notes.append(f"Only TrainJobs are submitted. Apply the other {loaded.others} with kubectl.")
    return loaded


def _set_namespace(jobs: list[Manifest], namespace: str | None) -> None:
    for job in jobs:
        if namespace and job["metadata"].setdefault("namespace", namespace) != namespace:
            theirs = job["metadata"]["namespace"]
            raise ManifestError(f"the manifest is for namespace {theirs}, not for {namespace}")


def _check(concealed: "Concealed", loaded: "Loaded | None", *, dry_run: bool) -> list[str]:
    """Returns what to say. Also for a real submit: the CRD alone lets `--memory 16GB` pass."""
    from trainshed_client import manifests, requesting

    notes = manifests.check(
        concealed.job, for_kubectl=dry_run, deferred=loaded.deferred if loaded else ()
    )
    if keys := ", ".join(concealed.values):
        notes.append(
            f"Not printed: {keys}. Before you apply this, put each under its name in the Secret"
            f" {concealed.secret_name}."
            if dry_run
            else f"Passed in a Secret that goes with the job: {keys}."
        )
    return notes + requesting.exposures(concealed.job["spec"])


def _create(client: "Client", manifest: Manifest, replace: bool) -> Job:
    try:
        return client.submit(manifest)
    except JobExistsError as error:
        # The server looks for a namesake last, so the new job is known to be valid.
        with contextlib.suppress(JobNotFoundError):
            old = client.get(manifest["metadata"].get("name", ""))
            if not (old.has_ended and replace):
                advice = "add --replace" if old.has_ended else "abort it and add --replace"
                state = f" ({old.state})" if old.state else ""
                raise JobExistsError(f"{error}{state}: give another --name, or {advice}") from None
            client.delete(old.name)
        return client.submit(manifest)


def _follow(ctx: typer.Context, client: "Client", job: Job) -> ExitCode:
    try:
        printing.err(f"Job {job.name} is in namespace {job.namespace}. Ctrl-C leaves it running.")
        from trainshed_client import creating
        from trainshed_client.cli import following
        from trainshed_client.logs import merging

        job = following.print_logs(job, merging.events(client.api, job, follow=True))
        creating.refuse_without_storage(client, job)  # the operator was late
        return following.verdict(job)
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
