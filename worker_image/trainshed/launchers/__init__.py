"""Reads torchrun, `accelerate launch` and deepspeed as the programs that they name.

`command_line`, `shell` and `size` are pure, and serve the client and the operator too.
"""

from trainshed.launchers.size import Size, requested_size

__all__ = ["Size", "requested_size"]
