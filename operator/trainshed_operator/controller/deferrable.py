"""Which changes of the status can be written later."""

from trainshed_operator.api.status import Phase, Status

# They tell people how the job is doing. No action follows from them.
_PROGRESS_FIELDS = (
    "reason",
    "message",
    "conditions",
    "reports",
    "metrics",
    "run_path",
    "checkpoint",
    "best_checkpoint",
    "goodput",
    "time_use",
    "progress",
    "loss",
    "stall",
    "standby",
    "warnings",
)


def is_only_progress(stored: Status, new: Status) -> bool:
    """Whether a new leader would do the same with either, but for repeating a hook."""
    before, after = stored.controller, new.controller
    put_back: dict[str, object] = {
        "progress_written": before.progress_written,
        "ledger": before.ledger,
        "slow_wait": before.slow_wait,
    }
    if after.hooks.sequence == before.hooks.sequence:
        put_back["hooks"] = before.hooks
    if after.phase is Phase.PLACING:  # a pod that vanishes before the launch is just made again
        put_back["pods"] = after.pods.model_copy(update={"seen_serial": before.pods.seen_serial})
    progress = {name: getattr(stored, name) for name in _PROGRESS_FIELDS}
    controller = after.model_copy(update=put_back)
    return stored == new.model_copy(update=progress | {"controller": controller})
