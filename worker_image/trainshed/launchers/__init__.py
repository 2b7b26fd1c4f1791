"""Reads torchrun, `accelerate launch` and deepspeed as the programs that they name.

`python_command`, `command_line`, `shell` and `size` are pure, and serve the client and the operator
too. `world`, `sync_points` and `barrier` keep the processes that they start in the job's one world.
"""

from trainshed.launchers.size import Size, requested_size

__all__ = ["Size", "requested_size"]
