"""Ray Train's `checkpoint_manager_snapshot.json`, to and from a run's state. Pure.

Rewriting a large snapshot on each commit would make commits ever slower, and a snapshot that
lagged would hide the latest checkpoint or list deleted ones. So while a run is open, a large
snapshot is *abridged*: always current, but holding only the latest and the best entries.
"""

import dataclasses
import json
from typing import Any

from trainshed.checkpoints import layout
from trainshed.checkpoints.commit.state import RunState
from trainshed.checkpoints.retention import Entry, Status

ABRIDGED_ENTRIES = 200
ABRIDGED_BYTES = 1024 * 1024

# Ray ignores this key and drops it when it writes, which is how we know who wrote last.
_OURS = "trainshed"
_FORMAT_VERSION = 1
_STATUS_KEYS = {
    Status.VALIDATED: "validated_checkpoint_dir_names",
    Status.VALIDATION_TIMEOUT: "timed_out_validation_checkpoint_dir_names",
    Status.VALIDATION_FAILED: "failed_validation_checkpoint_dir_names",
}


@dataclasses.dataclass(frozen=True)
class Snapshot:
    entries: list[Entry]  # oldest first, so the latest is last
    report_count: int
    written_by_ray: bool


def encode(run_state: RunState, *, whole: bool) -> bytes:
    entries = run_state.ranked if whole else _abridged(run_state)
    pending = [entry for entry in entries if entry.status is Status.PENDING_VALIDATION]
    pending.sort(key=lambda entry: entry.serial)
    document: dict[str, Any] = {
        _OURS: {"version": _FORMAT_VERSION, "omitted": len(run_state.entries) - len(entries)},
        "checkpoint_results": [_result(entry) for entry in entries],
        "checkpoint_report_indices": [entry.report_index for entry in entries],
        "latest_checkpoint_result": run_state.latest and _result(run_state.latest),
        "pending_training_results": [_result(entry) for entry in pending],
        "pending_validation_specs": [entry.validation for entry in pending],
        "current_report_index": run_state.report_count,
    }
    for status, key in _STATUS_KEYS.items():
        document[key] = [entry.directory for entry in entries if entry.status is status]
    # NaN is written as such: Ray reads that, whereas its own null crashes its next ranking.
    return json.dumps(document).encode()


def decode(data: bytes) -> Snapshot:
    """Raises `ValueError` if `data` is not a snapshot."""
    try:
        return _decode(json.loads(data))
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"unexpected content: {error!r}") from error


def _decode(document: dict[str, Any]) -> Snapshot:
    results = document["checkpoint_results"]
    # Older releases of Ray have neither report indices nor validation.
    indices = document.get("checkpoint_report_indices", range(len(results)))
    statuses = {name: s for s, key in _STATUS_KEYS.items() for name in document.get(key, [])}
    specs = {
        result["checkpoint_dir_name"]: spec
        for result, spec in zip(
            document.get("pending_training_results", []),
            document.get("pending_validation_specs", []),
            strict=True,
        )
    }
    statuses |= dict.fromkeys(specs, Status.PENDING_VALIDATION)
    latest = document.get("latest_checkpoint_result")
    reports = sorted(zip(indices, results, strict=True), key=lambda r: (r[1] == latest, r[0]))

    entries: dict[str, Entry] = {}
    for serial, (index, result) in enumerate(reports):
        name = result["checkpoint_dir_name"]
        directory = layout.checked(name)
        entries.pop(directory, None)  # Ray wrote the later report over the earlier one
        entries[directory] = Entry(
            serial=serial,
            name=directory,
            directory=directory,
            report_index=int(index),
            metrics=dict(result["metrics"]),
            status=statuses.get(name, Status.COMMITTED),
            validation=specs.get(name, False),
        )
    count = int(document.get("current_report_index", len(results)))
    return Snapshot(list(entries.values()), count, written_by_ray=_OURS not in document)


def _abridged(run_state: RunState) -> list[Entry]:
    chosen: list[Entry] = []
    size = 0
    for entry in reversed(run_state.ranked):
        size += entry.metrics_size
        if chosen and (len(chosen) == ABRIDGED_ENTRIES or size > ABRIDGED_BYTES):
            break
        chosen.append(entry)
    if (latest := run_state.latest) and not any(entry is latest for entry in chosen):
        chosen.append(latest)
    return chosen[::-1]


def _result(entry: Entry) -> dict[str, Any]:
    return {"version": 0, "checkpoint_dir_name": entry.directory, "metrics": entry.metrics}
