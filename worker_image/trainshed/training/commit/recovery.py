"""`ASYNC` checkpoints that an attempt had reported, but did not live to commit."""

import contextlib
import dataclasses
import logging
import os
import shutil
import uuid
from typing import Any

from trainshed.checkpoints import epochs
from trainshed.checkpoints.commit.run import Run
from trainshed.checkpoints.metrics import json_safe
from trainshed.checkpoints.nearest import gathering, sums
from trainshed.runtime import temporary
from trainshed.training.commit.committer import Report
from trainshed.training.options import ValidationTaskConfig
from trainshed.training.upload.holds import Holds

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Recovered:
    report: Report  # which rank 0 has yet to upload
    directory: str  # with the files of all ranks
    files: sums.Sums
    directories: list[str]
    recoveries: int  # this one included


def note(holds: Holds, report: Report, name: str | None) -> None:
    """Call once all ranks have reported it. `name` is the program's own, if it gave one."""
    task = report.validation
    fields = {
        "index": report.index,
        "name": name,
        "metrics": report.metrics,
        "validation": task if isinstance(task, bool) else json_safe(vars(task)),
        "ranks": sorted(report.uploading),
    }
    with contextlib.suppress(OSError):
        os.makedirs(holds.path(report.hold), exist_ok=True)
    holds.write(report.hold, f"report-{epochs.number(holds.epoch)}", fields)


def recover(holds: Holds, run: Run) -> list[Recovered]:
    """Those that are whole in this pod, oldest first, each with a directory reserved.

    Only the last holder of the run can vouch for one. If that went on without it, or was another
    job, the checkpoint is no longer of this run's history.
    """
    found, number = [], epochs.number(run.epoch)
    for hold in holds.names():
        try:
            fields = holds.read(hold, f"report-{number - 1}")
        except (OSError, ValueError, TypeError):
            continue
        directory = f"{holds.staging}/{uuid.uuid4().hex}"
        try:
            if fields["index"] < run.report_count:
                continue
            recovered = _gather(holds, hold, fields, temporary.note(directory))
        except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
            shutil.rmtree(directory, ignore_errors=True)
            logger.warning("Not resuming from a checkpoint that is only partly held: %s", error)
            continue
        learnt = {"files": recovered.files, "recoveries": recovered.recoveries}
        holds.write(hold, f"report-{number}", fields | learnt)
        found.append(recovered)
    for each in found:
        each.report.upload, each.report.serial = run.begin(each.report.name), run.take_serial()
    return found


def _gather(holds: Holds, hold: str, fields: dict[str, Any], directory: str) -> Recovered:
    wanted: sums.Sums = {}
    directories: list[str] = []
    for rank in fields["ranks"]:
        manifest = holds.read(hold, str(rank))
        wanted = sums.from_json(manifest["files"]) | wanted
        directories += map(sums.checked, manifest["directories"])
    wanted |= sums.from_json(fields.get("files", {}))  # a manifest may have only sizes
    for name in ("", *directories):
        os.makedirs(f"{directory}/{name}", exist_ok=True)
    files = gathering.from_hold(holds.path(hold), wanted, directory, link=True)
    if lacking := wanted.keys() - files.keys():
        raise ValueError(f"{min(lacking)} is missing or torn")
    task = fields["validation"]
    report = Report(
        index=fields["index"],
        metrics=fields["metrics"],
        name=fields["name"],
        hold=hold,
        validation=task if isinstance(task, bool) else ValidationTaskConfig(**task),
        uploading={0},
    )
    recoveries = fields.get("recoveries", 0) + 1
    return Recovered(report, directory, files, sorted(set(directories)), recoveries)
