"""Results go to standard output, and all else to standard error."""

import datetime
import json
import os
import sys
from typing import Any, NoReturn, TextIO

from trainshed_client import text
from trainshed_client.cli.exit_codes import ExitCode


def out(*lines: str) -> None:
    _write(sys.stdout, lines)


def err(*lines: str) -> None:
    _write(sys.stderr, lines)


def notice(*messages: str) -> None:
    """These may quote the cluster or a program."""
    err(*(f"trainshed: {text.printable(message)}" for message in messages))


def document(value: dict[str, Any], form: str) -> None:
    if form == "json":
        out(json.dumps(value, indent=2))
    else:
        from trainshed_client.documents import writing

        out(writing.dump(value).removesuffix("\n"))


def objects(items: list[dict[str, Any]], form: str, *, as_list: bool = False) -> None:
    """As `kubectl -o` prints them: one by itself, and any other number as a List."""
    if form == "name":
        out(*(f"trainjob.trainshed.dev/{item['metadata'].get('name', '')}" for item in items))
    elif as_list or len(items) != 1:
        document({"apiVersion": "v1", "kind": "List", "items": items}, form)
    else:
        document(items[0], form)


def stored_job(manifest: dict[str, Any], form: str, *, among_others: bool = False) -> None:
    if among_others and form == "yaml":
        out("---")
    objects([as_kubectl_shows(manifest)], form)


def as_kubectl_shows(manifest: dict[str, Any]) -> dict[str, Any]:
    metadata = {key: value for key, value in manifest["metadata"].items() if key != "managedFields"}
    return manifest | {"metadata": metadata}


def now() -> datetime.datetime:
    return datetime.datetime.now().astimezone()


def goes_to(path: os.PathLike[str]) -> bool:
    """Whether the shell sends our output to this file, as in `> job.yaml`."""
    try:
        return any(os.path.samestat(os.stat(path), os.fstat(number)) for number in (1, 2))
    except OSError:
        return False


def _leave(code: ExitCode) -> NoReturn:
    """Python flushes both streams as it exits, and would complain once more."""
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    sys.exit(code)


def _write(stream: TextIO, lines: tuple[str, ...]) -> None:
    try:
        stream.write("".join(f"{line}\n" for line in lines))
        stream.flush()
    except BrokenPipeError:  # typer would exit with 1, which says that the job failed
        _leave(ExitCode.PIPE_CLOSED)
    except OSError as error:
        if stream is sys.stdout:
            err(f"trainshed: cannot write the output: {error.strerror}")
        _leave(ExitCode.TROUBLE)
