"""What the workers of a replica group and their agents agree on."""

import functools

from trainshed.ipc import channel
from trainshed.ipc.packets import Kind

TERMS_PER_LIGHTHOUSE = 1 << 20

has_manager = False  # torchft's, which says when the group is in step


def lighthouse_term(term: int) -> int:
    """Of the lighthouse whose election gave out `term`."""
    return term // TERMS_PER_LIGHTHOUSE


@functools.cache
def note_in_step() -> None:
    """From now on, other groups can heal from this one."""
    channel.send(Kind.IN_STEP)
