"""Puts the commands together, and turns errors into one line."""

import io
import sys
from typing import Annotated

import typer

from trainshed_client import text
from trainshed_client.cli import options, printing
from trainshed_client.cli.commands import (
    doctor,
    editing,
    listing,
    offline,
    reaching,
    run,
    showing,
    submit,
)
from trainshed_client.cli.exit_codes import ExitCode
from trainshed_client.errors import ManifestError, TrainshedError, WaitTimeoutError

app = typer.Typer(
    name="trainshed",
    help="Run distributed training on Kubernetes, or on this machine.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # rich would double the time of --help
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for commands in (submit, run, listing, showing, reaching, editing, offline, doctor):
    app.add_typer(commands.app)


def _show_version(asked: bool) -> None:
    if asked:
        import importlib.metadata

        printing.out(f"trainshed {importlib.metadata.version('trainshed')}")
        raise typer.Exit


@app.callback()
def _before_the_command(
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # whatever the locale lacks
    try:
        try:
            app(prog_name=_program())
        finally:
            printing.out()  # what is still buffered may meet a closed pipe
    except TrainshedError as error:
        printing.err(*map(text.printable, f"trainshed: {error}".split("\n")))
        sys.exit(_exit_code(error))


def _program() -> str:
    """As the user typed it."""
    return "kubectl trainshed" if sys.argv[0].endswith("kubectl-trainshed") else "trainshed"


def _exit_code(error: TrainshedError) -> ExitCode:
    if isinstance(error, WaitTimeoutError):
        return ExitCode.TIMED_OUT
    return ExitCode.FAILED if isinstance(error, ManifestError) else ExitCode.TROUBLE
