"""What a rank tells of the time that its steps take."""

import dataclasses
from typing import Literal

MAX_PACES = 64  # from one pod

# What a drain would do: save the next step, wait for a checkpoint that the program resumes from,
# or send SIGTERM to a handler of the program's.
Drains = Literal["step", "checkpoint", "signal"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pace:
    """Medians over a sample of its latest steps. Own time is all but the waits for other ranks."""

    rank: int
    role: str  # ranks with the same one do the same job. Empty if its waits cannot be seen.
    step: int  # the count of the latest of those steps
    steps: int  # how many they span
    own_s: float
    low_s: float  # however the steps vary, the true median of its own time is between these two
    high_s: float
    best_s: float  # the least that its own time has been for a few steps together
    model_s: float  # the part of its own time that is known to be in forward and backward passes
    wait_s: float
    work: float = 0.0  # the size of a step's input, or of all that it allocates on its GPU
    drains: Drains | None = None
