"""Opening a run: from whatever earlier committers and Ray left behind to a state to build on."""

import dataclasses
import logging

from trainshed.checkpoints import errors, layout
from trainshed.checkpoints.commit import journal, snapshot
from trainshed.checkpoints.commit.state import Change, Loose, RunState, replay
from trainshed.checkpoints.epochs import Fence
from trainshed.checkpoints.filesystem import read_if_present
from trainshed.checkpoints.retention import Retention
from trainshed.checkpoints.storage import Storage

logger = logging.getLogger(__name__)

MAX_ABANDONED = 100


def take_over(fence: Fence, retention: Retention) -> tuple[RunState, journal.Journal]:
    """Loads the state. What it changes in that state is stored by the journal's first append."""
    names = journal.list_records(fence)
    finished = journal.finished(fence, names)
    run_state, found = _load(fence, finished, retention)
    _disown_unfinished(run_state, fenced=fence.files.fences)

    records = journal.Journal(fence, names)
    if finished:
        records.seal(finished[-1])
    # Before anything that needs space: a half-written checkpoint may be what filled the volume.
    listed = {entry.directory for entry in found.entries} if found else set()
    for directory in run_state.loose:
        if directory not in listed:
            remove_loose(fence, run_state, directory)
    fence.files.remove(fence.path(layout.PROBES))
    return run_state, records


def look(storage: Storage, retention: Retention) -> RunState:
    """The state as it is now, for one that does not hold the run. Changes nothing."""
    fence = Fence(storage.files, storage.path, epoch="")
    while True:
        names = journal.list_records(fence)
        try:
            return _load(fence, journal.finished(fence, names), retention)[0]
        except FileNotFoundError as error:
            if journal.list_records(fence) == names:  # or the committer has pruned meanwhile
                raise errors.DamagedRunError(f"Cannot read {storage.url()}: {error}") from error
        except errors.DamagedRunError:
            if journal.list_records(fence) == names:
                raise


def _load(
    fence: Fence, names: list[str], retention: Retention
) -> tuple[RunState, snapshot.Snapshot | None]:
    run_state = replay(journal.read_changes(fence, names), retention)
    found = _read_snapshot(fence, needed=not names)
    if found and (found.written_by_ray or not names):
        _import(run_state, found)
    _forget_missing(fence, run_state)
    return run_state, found


def remove_loose(fence: Fence, run_state: RunState, directory: str) -> bool:
    """Returns whether the run is done with `directory`; a failure is left for another day."""
    extent = layout.extent(directory)
    if run_state.holds_checkpoint(extent) or layout.is_workdir(extent):
        return True
    try:
        with fence.blamed():
            fence.files.remove(fence.path(extent))
    except errors.SupersededError:
        raise
    except errors.StorageError as error:
        logger.warning("Could not remove an old checkpoint: %s", error)
        return False
    return True


def _read_snapshot(fence: Fence, needed: bool) -> snapshot.Snapshot | None:
    path = fence.path(layout.SNAPSHOT)
    if (data := read_if_present(fence.files, path)) is None:
        return None
    try:
        return snapshot.decode(data)
    except ValueError as error:
        problem = f"{fence.files.url(path)} cannot be read ({error})"
        if needed:
            raise errors.DamagedRunError(
                f"{problem}. Mend it, or choose another run name to start afresh."
            ) from error
        logger.warning("%s; rebuilding it from the run's records", problem)
        return None


def _import(run_state: RunState, found: snapshot.Snapshot) -> None:
    """Ray's entries are the newest. Ours that it never saw or has deleted stay, for now."""
    first = run_state.next_serial
    for entry in found.entries:
        known = run_state.by_directory.get(entry.directory)
        entry = dataclasses.replace(entry, serial=first + entry.serial, name=(known or entry).name)
        drop = [known.serial] if known else []
        run_state.apply(Change(drop=drop, put=[entry], loose={entry.directory: None}))
    run_state.apply(Change(report_count=found.report_count))


def _forget_missing(fence: Fence, run_state: RunState) -> None:
    present = fence.files.list(fence.root)
    latest = run_state.latest
    for entry in list(run_state.entries.values()):
        # One listing vouches for most; a request each would be too slow for a long run.
        if entry is not latest and entry.directory.partition("/")[0] in present:
            continue
        if fence.files.kind(path := fence.path(entry.directory)) is None:
            logger.warning("The checkpoint %s is gone; going on without it", fence.files.url(path))
            run_state.apply(Change(drop=[entry.serial]))


def _disown_unfinished(run_state: RunState, fenced: bool) -> None:
    """Unless they are fenced, earlier committers may still be writing or deleting in these."""
    why = Loose.GARBAGE if fenced else Loose.ABANDONED
    forgotten = [] if fenced else run_state.loose_as(Loose.ABANDONED)[:-MAX_ABANDONED]
    run_state.apply(Change(loose=dict.fromkeys(run_state.loose, why)))
    run_state.apply(Change(loose=dict.fromkeys(forgotten)))


def mend_snapshot(fence: Fence, retention: Retention) -> None:
    """For a superseded committer that may just have overwritten its successor's snapshot."""
    for _ in range(5):
        names = journal.list_records(fence)
        try:
            run_state = replay(
                journal.read_changes(fence, journal.finished(fence, names)), retention
            )
        except (FileNotFoundError, errors.DamagedRunError):
            continue  # the successor pruned meanwhile
        fence.files.write(fence.path(layout.SNAPSHOT), snapshot.encode(run_state, whole=True))
        if journal.list_records(fence)[-1:] == names[-1:]:
            return
