"""`doctor`: whether jobs can run in a namespace, and what to do if they cannot."""

import os
from typing import Annotated

import typer

from trainshed_client.cli import options, printing
from trainshed_client.cli.exit_codes import ExitCode
from trainshed_client.cli.options import option

app = typer.Typer()

_LONGEST_S = 86_400


@app.command()
def doctor(
    ctx: typer.Context,
    filename: Annotated[
        str | None,
        option(
            "--filename", "-f", takes="FILE", says="Check with this job's image, pods and so on."
        ),
    ] = None,
    runtime: Annotated[
        str | None, option(takes="[KIND/]NAME|none", says="Your jobs' runtime, if not the default.")
    ] = None,
    image: Annotated[str | None, option(says="The image that your jobs use.")] = None,
    storage: options.Storage = None,
    queue: Annotated[str | None, option(says="The Kueue queue that your jobs wait in.")] = None,
    gpu: Annotated[bool, option("--gpu", says="Also try a worker with a GPU.")] = False,
    accelerator: Annotated[str | None, option(says="As --gpu, with a GPU of this kind.")] = None,
    cpu: Annotated[str | None, option(takes="CORES", says="For each of the probe's pods.")] = None,
    memory: Annotated[str | None, option(takes="SIZE", says="For each of its pods.")] = None,
    env: options.Env = None,
    secret: Annotated[
        list[str] | None, option(takes="NAME=SECRET:KEY", says="A variable from a Secret.")
    ] = None,
    volume: Annotated[
        list[str] | None, option(takes="CLAIM:PATH[:ro]", says="Mount a claim in its pods.")
    ] = None,
    label: Annotated[
        list[str] | None, option("--label", "-l", takes="NAME=VALUE", says="A label for the probe.")
    ] = None,
    timeout: Annotated[
        str, option(takes="DURATION", says="How long to wait for the probes, if not 5m.")
    ] = "5m",
    output: options.Output = None,
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Check that you can run jobs in a namespace, with a small job that leaves nothing behind.

    It exits with 1 if a check failed, and otherwise with 5 if one could not be made.
    """
    from trainshed_client import manifests
    from trainshed_client.credentials import secret_env
    from trainshed_client.doctor import examining, findings, judging
    from trainshed_client.specs.request import OptionError, Request
    from trainshed_client.views import findings as view

    if not 0 < (timeout_s := options.seconds(timeout)) <= _LONGEST_S:
        raise typer.BadParameter("--timeout is more than 0, and at most 1d")
    like, *others = manifests.load(filename) if filename else [{}]
    if others:
        raise typer.BadParameter(f"{filename} holds {len(others) + 1} jobs: give it only one")
    request = Request(
        runtime=runtime,
        image=image,
        storage=storage,
        queue=queue,
        gpu=gpu,
        accelerator=accelerator,
        cpu=cpu,
        memory=memory,
        env=env or (),
        secrets=secret or (),
        volumes=volume or (),
        labels=label or (),
    )
    try:
        probes = examining.design(request, os.environ, like)
    except OptionError as error:
        raise typer.BadParameter(str(error)) from None
    manifests.check(secret_env.split(probes.plain).job, for_kubectl=False)

    client = options.connect(ctx, like.get("metadata", {}).get("namespace"))
    printing.err(f"Checking namespace {client.namespace} at {client.api.target.server}.")
    found = judging.judge(examining.examine(client, probes, timeout_s, printing.notice))
    if output:
        printing.document(findings.document(client.namespace, found), output)
    else:
        printing.out(*view.lines(client.namespace, found))
    codes = {findings.Outcome.FAILED: ExitCode.FAILED, findings.Outcome.UNCHECKED: ExitCode.TROUBLE}
    raise typer.Exit(codes.get(findings.worst(found), ExitCode.OK))
