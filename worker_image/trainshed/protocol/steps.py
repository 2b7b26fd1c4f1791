"""What an agent tells the operator of a program's training steps."""

import dataclasses


@dataclasses.dataclass(frozen=True, kw_only=True)
class Steps:
    """In this attempt."""

    step: int | None = None
