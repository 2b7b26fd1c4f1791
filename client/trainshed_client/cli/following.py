"""Prints a job as it runs: its logs on standard output, its states on standard error."""

import os
import sys
from collections.abc import Callable, Iterable

from trainshed_client.cli import exit_codes, printing
from trainshed_client.job import Job
from trainshed_client.kube.feed import Notice
from trainshed_client.logs.lines import LogLine
from trainshed_client.views import files, output, summary

_OF_LIMITS = "By the namespace's LimitRange"


class StatusPrinter:
    """Says each thing once."""

    def __init__(self, write: Callable[[str], None], *, with_progress: bool = False) -> None:
        self._write, self._with_progress = write, with_progress
        self._headline = self._progress = ""
        self._printed: set[str] = set()

    def update(self, event: Job | Notice) -> None:
        if isinstance(event, Notice):
            printing.notice(event.text)
            return
        headline, progress = summary.headline(event), summary.progress(event)
        lead = f"{printing.now():%H:%M:%S} {event.name}"
        if self._with_progress and progress and progress != self._progress:
            self._write(f"{lead} {progress}")
        if headline != self._headline:
            self._write(f"{lead} {headline}")
        is_first = not self._headline
        self._headline, self._progress = headline, progress
        # These change with every save, so they are said when they first apply, and at the end.
        facts = {} if event.has_ended else files.facts(event)
        lines = {head: f"{head}: {facts[head]}" for head in facts.keys() & {"Unsaved", "Lost"}}
        # The others are in the log, or change as the job goes on.
        warnings = event.raw_status.get("warnings", ())
        lines |= {text: f"Warning: {text}" for text in warnings if text.startswith(_OF_LIMITS)}
        if resumed := summary.resumption(event):
            lines[resumed] = f"Resumed: {resumed}"
            # The status keeps it after the attempt, when it would read as if the job ran again.
            is_stopping = event.raw_spec.get("suspend") or event.raw_spec.get("abort")
            if is_stopping or (is_first and event.state != "Running"):
                self._printed.add(resumed)
        for key in sorted(lines.keys() - self._printed):
            self._write(f"{lead} {lines[key]}")
        self._printed.update(lines)


def print_logs(
    job: Job,
    events: Iterable[LogLine | Job | Notice],
    *,
    prefix: bool | None = None,
    timestamps: bool = False,
) -> Job:
    """Returns the job as it was last seen. Unless told, a lone worker's lines get no prefix."""
    printer, terminal = StatusPrinter(printing.err), sys.stdout.isatty()
    colour = terminal and not os.environ.get("NO_COLOR")
    marked = summary.size(job) != "1" if prefix is None else prefix
    for event in events:
        if isinstance(event, LogLine):
            printing.out(
                output.log_line(
                    event, prefix=marked, timestamps=timestamps, terminal=terminal, colour=colour
                )
            )
            continue
        printer.update(event)
        if isinstance(event, Job):
            job, marked = event, marked or (prefix is None and summary.size(event) != "1")
    return job


def print_outcome(job: Job) -> exit_codes.ExitCode:
    """Show where the files of a job that has ended are, and why it failed if it did."""
    printing.err(*files.lines(job))
    if job.state == "Errored" and (failure := summary.failure(job)):
        printing.err(f"Failed first: {failure[0]}", *failure[1:])
    return exit_codes.of_state(job.state)
