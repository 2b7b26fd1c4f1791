"""`run`: a job on this machine."""

import pathlib
from typing import Annotated

import typer

from trainshed_client.cli import exit_codes, options, passthrough, printing

app = typer.Typer()


@app.command(cls=passthrough.ManifestOrPassthrough)
def run(
    command: Annotated[
        list[str] | None,
        typer.Argument(help="What each worker runs, such as train.py. Or a manifest, or -."),
    ] = None,
    filename: Annotated[
        str | None, typer.Option("--filename", "-f", help="A manifest. Options win over it.")
    ] = None,
    function: options.Function = None,
    config: options.Config = None,
    launch: options.Launch = None,
    job: Annotated[
        str | None, typer.Option(help="Which TrainJob to run, if the file has several.")
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option("--workers", "-w", min=1, help="Start this many, whatever the spec says."),
    ] = None,
    gpu: options.Gpu = False,
    gpus_per_worker: options.GpusPerWorker = None,
    no_gpu: Annotated[
        bool, typer.Option("--no-gpu", help="Train on CPUs, even if the spec asks for GPUs.")
    ] = False,
    env: options.Env = None,
    storage: options.Storage = None,
    keep: options.Keep = None,
    run_name: options.RunName = None,
    max_failures: options.MaxFailures = None,
    volumes: Annotated[
        pathlib.Path,
        typer.Option(
            envvar="TRAINSHED_VOLUMES",
            file_okay=False,
            help="Where the directories are that stand for volumes: pvc://CLAIM is CLAIM in it.",
        ),
    ] = pathlib.Path(".trainshed"),
    output: Annotated[
        options.Format | None,
        typer.Option(
            "--output", "-o", help="Print the TrainJob at the end. The ranks' lines go to stderr."
        ),
    ] = None,
) -> None:
    """Run a script or a TrainJob on this machine, with no cluster, and exit as it ended.

    \b
    trainshed run --workers 2 -- python train.py --lr 0.1
    trainshed run job.yaml
    """
    from trainshed_client.cli import building
    from trainshed_client.local import session
    from trainshed_client.specs.request import Request

    if command and passthrough.is_manifest(command[0]):
        if filename or command[1:]:
            raise typer.BadParameter("name one file, or - for standard input")
        filename, command = command[0], None
    if not (filename or command or function):
        raise typer.BadParameter("say what to run: a script, a command or a manifest")
    request = Request(
        command=command or (),
        function=function,
        config=config,
        launch=launch,
        gpu=gpu,
        gpus_per_worker=gpus_per_worker,
        env=env or (),
        storage=storage,
        keep=keep or (),
        run_name=run_name,
        max_failures=max_failures,
    )
    manifest = building.for_this_machine(request, filename, job, workers=workers, no_gpu=no_gpu)
    outcome = session.run(
        manifest, volumes=volumes, any_size=workers is not None, keep_stdout_clear=bool(output)
    )
    if output:
        printing.document(outcome.manifest, output)
    state = outcome.manifest["status"]["state"]
    if outcome.signal and state == "Aborted":
        raise typer.Exit(128 + outcome.signal)
    raise typer.Exit(exit_codes.of_state(state))
