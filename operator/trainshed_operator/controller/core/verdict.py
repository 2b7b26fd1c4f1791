"""What a queue's own object says of a job that is not training."""

import dataclasses


@dataclasses.dataclass(frozen=True, kw_only=True)
class Verdict:
    unadmitted: bool = False  # pods that the job cannot start without have no quota
    # Of a queue that chooses the nodes itself, by what the pods asked for when they first queued:
    misplaced: bool = False  # it does not know of a node that the job has since begun to avoid
    cramped: bool = False  # it finds no room away from those that it knows of
    failure: tuple[str, str] | None = None  # a reason, and why it will never admit the job again
