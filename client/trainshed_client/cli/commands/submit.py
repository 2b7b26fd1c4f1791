"""`submit` and `rerun`: from a directory, a manifest or an ended job to a running job."""

import enum
import inspect
import pathlib
from collections.abc import Callable
from typing import Annotated, Any

import typer

from trainshed_client.cli import options, passthrough, printing
from trainshed_client.cli.options import option

app = typer.Typer()


class Format(enum.StrEnum):
    NAME = "name"
    JSON = "json"
    YAML = "yaml"


def _shared(
    command: Annotated[
        list[str] | None, typer.Argument(help="What each worker runs, such as python train.py.")
    ] = None,
    function: options.Function = None,
    config: options.Config = None,
    launch: options.Launch = None,
    name: Annotated[str | None, option(says="The job's name. If unset, one is made up.")] = None,
    runtime: Annotated[
        str | None,
        option(takes="[KIND/]NAME|none", says="The runtime to take, if not the default."),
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
    volume: Annotated[
        list[str] | None, option(takes="CLAIM:PATH[:ro]", says="Mount a claim in every pod.")
    ] = None,
    storage: options.Storage = None,
    keep: options.Keep = None,
    run_name: options.RunName = None,
    max_failures: options.MaxFailures = None,
    check_nodes: Annotated[
        bool | None, option(says="Test devices and links first, and replace a bad pod.")
    ] = None,
    queue: Annotated[str | None, option(says="The Kueue queue to wait in.")] = None,
    label: Annotated[
        list[str] | None, option("--label", "-l", takes="NAME=VALUE", says="A label for the job.")
    ] = None,
    working_dir: Annotated[
        pathlib.Path | None, option(takes="DIR", says="What to pack, if not this directory.")
    ] = None,
    pack: Annotated[
        bool | None,
        option(says="Send the directory's files. The default, except with -f or rerun."),
    ] = None,
    exclude: Annotated[
        list[str] | None, option(takes="PATTERN", says="Do not pack this, as in a .gitignore.")
    ] = None,
    include: Annotated[
        list[str] | None, option(takes="PATTERN", says="Pack this, though an ignore file lists it.")
    ] = None,
    requirements: Annotated[
        str | None,
        option(takes="FILE|none", says="In place of uv.lock, requirements.txt or pyproject.toml."),
    ] = None,
    pip: Annotated[list[str] | None, option(takes="PACKAGE", says="Install this too.")] = None,
    setup: Annotated[
        str | None, option(takes="COMMAND", says="Run this once in each pod, first.")
    ] = None,
    follow: Annotated[
        bool,
        option("--follow/--no-follow", says="Print the logs, and exit as the job does (default)."),
    ] = True,
    detach: Annotated[bool, option("--detach", "-d", says="The same as --no-follow.")] = False,
    replace: Annotated[
        bool, option("--replace", says="First delete a job of the same name, if it has ended.")
    ] = False,
    dry_run: Annotated[bool, option("--dry-run", says="Only print the manifest.")] = False,
    output: Annotated[
        Format | None, option("--output", "-o", says="Print the job so, and do not follow it.")
    ] = None,
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """The options of both commands."""


def _with_shared_options(command: Callable[..., None]) -> Callable[..., None]:
    """typer reads a signature, so these take the place of the command's `**given`."""
    own = inspect.signature(command)
    *first, _ = own.parameters.values()
    shared = inspect.signature(_shared).parameters.values()
    command.__signature__ = own.replace(parameters=[*first, *shared])  # type: ignore[attr-defined]
    command.__annotations__ |= _shared.__annotations__
    return command


@app.command(cls=passthrough.Passthrough)
@_with_shared_options
def submit(
    ctx: typer.Context,
    filename: Annotated[
        str | None,
        option("--filename", "-f", takes="FILE", says="A manifest, or -. Options win over it."),
    ] = None,
    **given: Any,
) -> None:
    """Pack this directory, start a job, and follow it.

    \b
    trainshed submit --workers 4 --gpu -- python train.py --lr 0.1
    trainshed submit -f job.yaml
    """
    _start(ctx, given, _directory(given, by_default=not filename), filename=filename)


@app.command()
@_with_shared_options
def rerun(
    ctx: typer.Context,
    job: Annotated[str, typer.Argument(help="A job that has ended.")],
    fresh: Annotated[bool, option("--fresh", says="Start a new run, from nothing.")] = False,
    **given: Any,
) -> None:
    """Continue an ended job's run in a new job, with new options or code if you give them.

    \b
    trainshed rerun bert --memory 32Gi
    trainshed rerun bert --working-dir . -- python train.py --lr 0.01
    """
    directory, client = _directory(given, by_default=False), options.connect(ctx)
    base = client.successor(
        options.job_name(job), fresh=fresh, new_code=bool(directory), storage=given["storage"]
    )
    if not (fresh or client.get(options.job_name(job)).storage_path):
        printing.notice(f"job {job} had no storage, so there is nothing to continue from")
    _start(ctx, given, directory, base=base)


def _directory(given: dict[str, Any], *, by_default: bool) -> pathlib.Path | None:
    """What to pack."""
    named = [
        f"--{key.replace('_', '-')}" for key in ("working_dir", "exclude", "include") if given[key]
    ]
    if named and given["pack"] is False:
        raise typer.BadParameter(f"{named[0]} says what to pack: leave out --no-pack")
    packs = bool(named or by_default) if given["pack"] is None else given["pack"]
    return (given["working_dir"] or pathlib.Path()) if packs else None


def _start(
    ctx: typer.Context,
    given: dict[str, Any],
    directory: pathlib.Path | None,
    *,
    filename: str | None = None,
    base: dict[str, Any] | None = None,
) -> None:
    from trainshed_client.cli import building, submitting
    from trainshed_client.specs import code
    from trainshed_client.specs.request import NO_REQUIREMENTS, Request, Size

    size = Size(workers=given["workers"], least=given["min_workers"], most=given["max_workers"])
    renamed = {"secrets": given["secret"], "labels": given["label"], "volumes": given["volume"]}
    fields = {k: v for k, v in (given | renamed).items() if k in Request.__dataclass_fields__}
    request = Request(
        size=size, **{key: value for key, value in fields.items() if value is not None}
    )
    source = code.Source(
        directory=directory or pathlib.Path(),
        exclude=given["exclude"] or (),
        include=given["include"] or (),
        finds_requirements=request.requirements != NO_REQUIREMENTS,
        is_output=printing.goes_to,
    )
    namespace, dry_run, output = options.chosen(ctx, "namespace"), given["dry_run"], given["output"]
    prepared = building.for_cluster(
        request, filename, source if directory else None, namespace, dry_run=dry_run, base=base
    )
    if dry_run:
        printing.err(*prepared.notes)
        printing.objects(prepared.jobs, output or Format.YAML)
        return
    follows = given["follow"] and not given["detach"] and not output
    if len(prepared.jobs) > 1 and follows:
        raise typer.BadParameter(f"{filename} holds {len(prepared.jobs)} jobs: add --detach")
    submitting.submit(ctx, prepared, replace=given["replace"], follow=follows, output=output)
