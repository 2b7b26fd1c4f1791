"""The latest check of a job's nodes, for `describe`."""

import datetime

from trainshed_client import text
from trainshed_client.job import Job


def lines(job: Job, now: datetime.datetime) -> list[str]:
    if not (check := job.status.node_check):
        return []
    when = f"{text.since(check.time, now)} ago, in {check.seconds:g}s"
    failed = [
        (one.pod, one.node, "replaced" if one.replaced else "kept", one.message)
        for one in check.failed_pods or ()
    ]
    table = text.columns([("FAILED POD", "NODE", "OUTCOME", "WHY"), *failed]) if failed else []
    return [f"{check.result} {when} ({check.cause})", check.message, *table]
