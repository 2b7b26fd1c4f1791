"""When a running job changes its size. It trains on until the pods to grow into are warm."""

import datetime
import zlib

from trainshed_operator.api.status import Growth
from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.core.wording import count
from trainshed_operator.controller.run import progress
from trainshed_operator.controller.scaling import (
    external_queue,
    obstacles,
    slot_assignment,
    yielding,
)

# A job that shows no checkpoint is taken to have made progress once it has run for this long.
LONGEST_HOLD = datetime.timedelta(hours=1)


def is_due(draft: Draft) -> bool:
    size, bounds = len(draft.members), draft.bounds
    if any(member.succeeded for member in draft.members):
        return False  # the job is about to finish, and a restart would run that rank again
    if draft.observation.pod_revision.conflict:
        return False  # no pod could be made for the new group
    if size > bounds.most or external_queue.grows_by_queueing_anew(draft):
        return True
    if slot_assignment.would_leave_files_behind(draft):
        return False
    possible = min(_warm_size(draft), bounds.most)
    if possible < max(size + 1, bounds.least) or not draft.reached(_earliest_growth(draft)):
        draft.controller.gathering_since = None
        return False
    cold = [spare for spare in draft.sound_spares() if not spare.warm]
    return slot_assignment.has_gathered(draft, possible, cold)


def is_still_wanted(draft: Draft) -> bool:
    """Unlike `is_due`, it does not doubt a spare just because its agent has not been heard."""
    size, bounds = len(draft.members), draft.bounds
    if size > bounds.most or external_queue.grows_by_queueing_anew(draft):
        return True
    return min(_placed_size(draft), bounds.most) >= max(size + 1, bounds.least)


def note_start(draft: Draft) -> None:
    grows = draft.bounds.clamp(_warm_size(draft)) > len(draft.members)
    if grows and not slot_assignment.was_asked_to_grow(draft):
        streak = 1 if _has_progressed(draft) else draft.controller.growth.streak + 1
        draft.controller.growth = Growth(checkpoint=_checkpoint(draft), streak=streak)


def describe_change(draft: Draft) -> str:
    workers = draft.bounds.clamp(_placed_size(draft)) * draft.workers_per_pod
    return f"going from {draft.status.workers} to {count(workers, 'worker')}"


def describe_wait(draft: Draft) -> str | None:
    """What keeps the job from being larger."""
    size, bounds, per_pod = len(draft.members), draft.bounds, draft.workers_per_pod
    if size >= bounds.most:
        return None
    if slot_assignment.would_leave_files_behind(draft):
        return "not growing, as new pods would lack its files"
    possible, earliest = min(_warm_size(draft), bounds.most), _earliest_growth(draft)
    if possible >= max(size + 1, bounds.least):
        when = f" at {earliest:%H:%M:%S} UTC" if earliest and earliest > draft.now else ""
        return f"growing to {possible * per_pod}{when}"
    waiting = f"waiting to grow to {bounds.most * per_pod}"
    if draft.controller.yielded_since and draft.observation.position.behind:
        return f"{waiting}: {yielding.describe_rival(draft)}"
    if draft.controller.spares_setback:
        return f"{waiting}: {draft.controller.spares_setback}"
    for spare in draft.sound_spares():
        if not spare.ready and (obstacle := obstacles.find(draft, spare)):
            return f"{waiting}: pod {spare.name} {obstacle.text}"
    return waiting


def _warm_size(draft: Draft) -> int:
    return len(draft.members) + sum(spare.warm for spare in draft.sound_spares())


def _placed_size(draft: Draft) -> int:
    return len(draft.members) + sum(spare.node is not None for spare in draft.sound_spares())


def _earliest_growth(draft: Draft) -> datetime.datetime | None:
    """Room that comes and goes must not stop the job each time just short of a checkpoint."""
    if slot_assignment.was_asked_to_grow(draft) or draft.controller.launched_at is None:
        return None
    seconds = draft.spec.scaling_config.elastic_resize_monitor_interval_s
    if not _has_progressed(draft):
        doubled = max(seconds, 1) * 2 ** min(draft.controller.growth.streak, 12)
        seconds = max(seconds, min(doubled, LONGEST_HOLD.total_seconds()))
    return draft.controller.launched_at + datetime.timedelta(seconds=seconds)


def _has_progressed(draft: Draft) -> bool:
    """Since the job last set out to grow."""
    growth = draft.controller.growth
    lasted = draft.now - (draft.controller.launched_at or draft.now)
    return not growth.streak or _checkpoint(draft) != growth.checkpoint or lasted >= LONGEST_HOLD


def _checkpoint(draft: Draft) -> int:
    reported = progress.latest(draft)
    latest = (reported and reported.checkpoint) or draft.status.checkpoint
    return zlib.crc32(repr((latest.path, sorted(latest.metrics.items()))).encode()) if latest else 0
