"""Where a job's files are, and which are not safe. This reads the raw status, as `summary` does."""

from typing import Any

from trainshed_client import text
from trainshed_client.job import Job


def facts(job: Job) -> dict[str, str]:
    """By their headings, those that apply."""
    status = job.raw_status
    unsaved = _described(status.get("unsavedFiles"))
    found = {
        "Files": status.get("workDirPath"),
        "Unsaved": unsaved and f"{unsaved}; only in the pods, and lost with them",
        "Lost": _described(status.get("lostFiles")),
    }
    return {head: text.printable(fact) for head, fact in found.items() if fact}


def lines(job: Job) -> list[str]:
    return [f"{head}: {fact}" for head, fact in facts(job).items()]


def _described(files: dict[str, Any] | None) -> str:
    if not (files and files.get("count")):
        return ""
    paths = files.get("paths", [])
    named = ", ".join([*paths, *["..."] * (0 < len(paths) < files["count"])])
    amount = f"{text.counted(files['count'], 'file')}, {text.amount(files.get('size', 0))}"
    return f"{amount} ({named})" if named else amount
