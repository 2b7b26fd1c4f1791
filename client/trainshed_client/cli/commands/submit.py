"""`submit`: from a script in a directory to a running job."""

import enum
import pathlib
from typing import Annotated

import typer

from trainshed_client.cli import options, passthrough, printing
from trainshed_client.cli.options import option

app = typer.Typer()


class Format(enum.StrEnum):
    NAME = "name"
    JSON = "json"
    YAML = "yaml"


@app.command(cls=passthrough.Passthrough)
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
    from trainshed_client.cli import building, submitting
    from trainshed_client.specs.request import Request, Size

    request = Request(
        command=command or (),
        function=function,
        config=config,
        launch=launch,
        name=name,
        image=image,
        size=Size(workers=workers, least=min_workers, most=max_workers),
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
    directory = (working_dir or pathlib.Path()) if packs else None
    namespace = options.chosen(ctx, "namespace")
    prepared = building.for_cluster(request, filename, directory, namespace, dry_run=dry_run)
    if dry_run:
        printing.err(*prepared.notes)
        printing.objects(prepared.jobs, output or Format.YAML)
        return
    follows = follow and not detach and not output
    if len(prepared.jobs) > 1 and follows:
        raise typer.BadParameter(f"{filename} holds {len(prepared.jobs)} jobs: add --detach")
    submitting.submit(ctx, prepared, replace=replace, follow=follows, output=output)
