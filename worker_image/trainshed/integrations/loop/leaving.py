"""Tells a `break` or a `return` from an exception, which Python hides from a loop's iterator.

Either way the loop drops the iterator at once, but only the first two have an instruction for it.
"""

import dis
import inspect
import sys
from types import FrameType

_DROPS = ("POP_TOP", "POP_ITER")


def consumer() -> object:
    """Called by a generator: it stands for the function whose loop has asked for an item."""
    frame = _outside_generators(sys._getframe(1))
    return frame and (id(frame), frame.f_code)


def is_deliberate(known_consumer: object) -> bool:
    """Called by a generator that is being closed. In doubt it is not."""
    frame = _outside_generators(sys._getframe(1))
    if not frame or (id(frame), frame.f_code) != known_consumer:
        return False
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] in _DROPS


def _outside_generators(frame: FrameType | None) -> FrameType | None:
    while frame and frame.f_code.co_flags & inspect.CO_GENERATOR:
        frame = frame.f_back
    return frame
