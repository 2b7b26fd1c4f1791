"""The files that a job's pods alone hold: what will be lost with them, and what has been."""

import datetime
import re
from collections.abc import Iterable

from trainshed.protocol import messages
from trainshed_operator.api.record import Files, Progress
from trainshed_operator.api.status import State
from trainshed_operator.controller.core import group
from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.core.group import Member
from trainshed_operator.controller.core.observation import Agent, Stage
from trainshed_operator.controller.core.reasons import Reason
from trainshed_operator.controller.core.wording import count
from trainshed_operator.controller.run import progress

# For a pod that we cannot reach and that has the only copy of some files. If its node has died,
# the cluster says so sooner.
HOLDER_TIMEOUT = datetime.timedelta(minutes=5)
HEARING_TIME = datetime.timedelta(seconds=2)  # for a new operator to hear from the agents
MAX_PATHS = 5
_UNITS = ("bytes", "KiB", "MiB", "GiB", "TiB")


def note(draft: Draft, pods_before: list[Member]) -> None:
    """Files count as lost in the step in which the job gives up their pod.

    A job that ends gives up all but those that are sending, until they stop.
    """
    status, known, ends = draft.status, draft.controller.file_holders or [], draft.controller.ending
    if draft.job.status.controller.ending:
        holders = [pod for pod in pods_before if pod.id in known]
    else:
        holders = [
            pod
            for pod in pods_before
            if pod.unsaved or (not pod.heard and pod.id in known) or (ends and pod.sending)
        ]
    if not (holders or known):
        return
    pods = draft.members + draft.spares
    staying = {
        pod.id for pod in pods if not ends or pod.sending or (pod.heard and awaits(draft, pod.name))
    }
    kept = [pod for pod in holders if pod.id in staying]
    if gone := [pod for pod in holders if pod.id not in staying]:
        _lose(draft, _held_by(gone, holders, status.unsaved_files))
    unsaved, ids = _held_by(kept, holders, status.unsaved_files), sorted(pod.id for pod in kept)
    if ids != known or (unsaved != status.unsaved_files and progress.may_write(draft)):
        status.unsaved_files, draft.controller.file_holders = unsaved, ids or None


def checkpoint_steps(draft: Draft) -> tuple[int | None, int | None]:
    """The step of the newest checkpoint, and that of the newest which every pod has stored."""
    status, known = draft.status, draft.status.progress or Progress()
    told = [member.state.work_dir for member in draft.members if member.state]
    saved, durable = [pod.saved_step for pod in told], [pod.durable_step for pod in told]
    reported = status.checkpoint if status.checkpoint and status.checkpoint.step is None else None
    if reported and re.fullmatch("[0-9]{1,15}", step := (reported.metrics or {}).get("step", "")):
        saved.append(int(step))
        durable.append(int(step) if draft.job.storage_path else None)
    newest = max((step for step in saved if step is not None), default=known.saved_step)
    stored = max((step for step in durable if step is not None), default=known.durable_step)
    return newest, stored


def give_up_unstored(draft: Draft) -> str:
    """Once a suspension has released the pods. Returns what to add to its message."""
    known = draft.status.progress or Progress()
    saved, durable = checkpoint_steps(draft)
    if draft.status.progress:
        draft.status.progress = known.model_copy(
            update={"saved_step": durable, "durable_step": durable}
        )
    if saved is None or saved <= (durable or 0):
        return ""
    left = "none is in storage" if durable is None else f"storage has step {durable}"
    return f"; the checkpoint of step {saved} was lost with its pods, and {left}"


def awaits(draft: Draft, pod: str) -> bool:
    """An abort or a deadline waits for a pod's last save only while storage takes it."""
    told = _behind(draft, pod)
    is_pressed = draft.spec.abort or draft.status.reason == Reason.DEADLINE_EXCEEDED
    return told is not None and not (told.problem and is_pressed)


def describe_storing(draft: Draft, pods: Iterable[str]) -> str | None:
    """What keeps the job from going on without these pods."""
    for name in pods:
        if told := _behind(draft, name):
            trouble = f", but {told.problem}; it keeps trying" if told.problem else ""
            return f"pod {name} is saving the working directory{trouble}"
    return None


def describe_trouble(draft: Draft) -> str | None:
    """What keeps a pod's files from storage, or its workers from starting."""
    states = [(m.name, m.state.work_dir) for m in draft.members if m.state and not m.succeeded]
    for name, state in states:
        if state.problem:
            return f"pod {name} {state.problem}; it keeps trying"
    return None


def describe_held_workers(draft: Draft) -> str | None:
    """What keeps a worker's call to storage from returning."""
    for member in draft.members:
        if member.state and (problem := member.state.storage_problem):
            return f"pod {member.name} is waiting for storage: {problem}"
    return None


def describe_transfer(draft: Draft) -> str | None:
    stages = {member.state.work_dir.stage for member in draft.members if member.state}
    if "saving" in stages:
        return "saving the working directory"
    return "restoring the working directory" if "restoring" in stages else None


def describe_risk(draft: Draft) -> str | None:
    if not draft.status.unsaved_files:
        return None
    return "no storage keeps its files, so they will be lost with its pods (status.unsavedFiles)"


def _behind(draft: Draft, name: str) -> messages.WorkDir | None:
    """What that pod last said, if it may be storing the files of an attempt that has ended."""
    pod, agent = draft.observation.pods.get(name), draft.observation.agents.get(name, Agent())
    if pod is None or pod.stage is not Stage.RUNNING:
        return None
    told = agent.state.work_dir if agent.state else None
    since = draft.observation.watched_since
    if told is None:
        may_be = (
            draft.status.work_dir_path and not (pod.is_lost or agent.problem) and pod.since < since
        )
        return messages.WorkDir() if may_be and not draft.reached(since + HEARING_TIME) else None
    if group.cannot_store(pod.loss, told):
        return None
    if not told.behind or agent.connected:
        return told if told.behind else None
    is_gone = pod.is_lost or agent.absent
    return (
        None
        if is_gone or draft.reached((agent.disconnected_at or since) + HOLDER_TIMEOUT)
        else told
    )


def _held_by(pods: list[Member], everyone: list[Member], stored: Files | None) -> Files | None:
    """Of a pod that cannot be asked, we know what the status had beyond the others' share."""
    told: list[Files | messages.Files] = [pod.unsaved for pod in pods if pod.unsaved]
    if stored and not all(pod.heard for pod in pods):
        heard = [pod.unsaved for pod in everyone if pod.unsaved]
        named = {path for files in heard for path in files.paths}
        rest = Files(
            count=max(stored.count - sum(files.count for files in heard), 1),
            size=max(stored.size - sum(files.size for files in heard), 0),
            paths=[path for path in stored.paths if path not in named] or stored.paths,
        )
        told.append(rest)
    return _total(told) if told else None


def _total(parts: Iterable[Files | messages.Files]) -> Files:
    largest_first = sorted(parts, key=lambda files: -files.size)
    paths = dict.fromkeys(path for files in largest_first for path in files.paths)
    return Files(
        count=sum(files.count for files in largest_first),
        size=sum(files.size for files in largest_first),
        paths=sorted(list(paths)[:MAX_PATHS]),
    )


def _lose(draft: Draft, files: Files | None) -> None:
    status = draft.status
    if files is None:
        return
    status.lost_files = _total(filter(None, [status.lost_files, files]))
    if draft.controller.ending is State.FINISHED:
        draft.say(f"{status.message}, but no storage keeps {_describe(files)}", State.FINISHED)


def _describe(files: Files) -> str:
    power = min(max(files.size.bit_length() - 1, 0) // 10, len(_UNITS) - 1)
    size = f"{files.size / 1024**power:.{min(power, 1)}f} {_UNITS[power]}"
    more = ", ..." if files.count > len(files.paths) else ""
    return f"the {count(files.count, 'file')} written ({size}): {', '.join(files.paths)}{more}"
