"""`validate` and `convert`, which need no cluster."""

import enum
import shlex
from typing import Annotated

import typer

from trainshed_client import text
from trainshed_client.cli import options, printing
from trainshed_client.cli.exit_codes import ExitCode

app = typer.Typer()


class ReportFormat(enum.StrEnum):
    TEXT = "text"
    JSON = "json"
    YAML = "yaml"


Filenames = Annotated[
    list[str] | None, typer.Option("--filename", "-f", help="The same, as kubectl takes them.")
]


@app.command()
def validate(
    paths: Annotated[
        list[str] | None, typer.Argument(help="Files, directories, or - for standard input.")
    ] = None,
    filenames: Filenames = None,
    output: Annotated[
        ReportFormat, typer.Option("--output", "-o", help="The report's format.")
    ] = ReportFormat.TEXT,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
) -> None:
    """Check manifests with no cluster, and name each fault's file, line and field."""
    from trainshed_client.manifests import validation

    report = validation.validate(_inputs(paths, filenames))
    valid = not (report.problems if strict else report.errors)
    if output is ReportFormat.TEXT:
        printing.out(*map(str, report.problems))
        counts = {
            "TrainJob": report.jobs,
            **({"runtime": report.runtimes} if report.runtimes else {}),
            "error": len(report.errors),
            "warning": len(report.problems) - len(report.errors),
        }
        summary = ", ".join(text.counted(count, noun) for noun, count in counts.items())
        others = f"; {report.passed_over} of other kinds passed over" if report.passed_over else ""
        printing.out(f"{'Valid' if valid else 'Invalid'}: {summary}{others}")
    else:
        printing.document({"valid": valid, **report.to_json()}, output)
    raise typer.Exit(ExitCode.OK if valid else ExitCode.FAILED)


@app.command()
def convert(
    paths: Annotated[
        list[str] | None, typer.Argument(help="Files, or - for standard input.")
    ] = None,
    filenames: Filenames = None,
    output: Annotated[
        options.Format, typer.Option("--output", "-o", help="The manifests' format.")
    ] = options.Format.YAML,
    entrypoint: Annotated[
        str, typer.Option(help="What the image runs, for a job that names no command.")
    ] = "",
) -> None:
    """Turn a Kubeflow PyTorchJob or TrainJob, or a KubeRay RayJob, into a TrainJob.

    What did not carry over is listed on standard error.
    """
    from trainshed_client import convert as converting
    from trainshed_client.documents import reading, writing

    try:
        words = shlex.split(entrypoint)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--entrypoint") from None
    inputs = [reading.read(path) for path in _inputs(paths, filenames)]
    problems = [problem for contents in inputs for problem in contents.problems]
    printing.err(*map(str, problems))
    if not all(problem.warning for problem in problems):
        raise typer.Exit(ExitCode.FAILED)
    result = converting.convert([d for contents in inputs for d in contents.documents], words)
    printing.err(*map(str, result.notes), *(f"trainshed: {error}" for error in result.errors))
    if result.errors:  # and print nothing, since a pipe to kubectl would apply the half of it
        raise typer.Exit(ExitCode.FAILED)
    if output is options.Format.YAML:
        printing.out("---\n".join(map(writing.dump, result.objects)).removesuffix("\n"))
    else:
        printing.objects(result.objects, output)


def _inputs(paths: list[str] | None, filenames: list[str] | None) -> list[str]:
    if not paths and not filenames:
        raise typer.BadParameter("name a file, or - for standard input")
    return [*(paths or ()), *(filenames or ())]
