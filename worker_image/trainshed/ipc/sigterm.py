"""Whose handler for SIGTERM a worker has.

A program's own saves its work, or has the loop do so. A library's mostly just quits, as Lightning's
does, which would throw away the steps that a wait for the next checkpoint keeps.
"""

import functools
import signal
import sys
from typing import Literal

from trainshed.runtime import attempt_config

Owner = Literal["program", "library"]

_INSTALLED = ("/site-packages/", "/dist-packages/")
_LIBRARIES_THAT_SAVE = ("transformers.trainer_jit_checkpoint",)


def handler_owner() -> Owner | None:
    handler = signal.getsignal(signal.SIGTERM)
    if not callable(handler):
        return None
    chained = getattr(handler, "signal_handlers", [handler])  # Lightning's, and the one it found
    return "program" if any(callable(each) and _is_own(each) for each in chained) else "library"


def _is_own(handler: object) -> bool:
    while isinstance(handler, functools.partial):
        handler = handler.func
    module = getattr(handler, "__module__", None) or ""
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    if module in _LIBRARIES_THAT_SAVE or not any(part in file for part in _INSTALLED):
        return True
    return module.partition(".")[0] in _own_packages()


def _own_packages() -> set[str]:
    """The program itself may be installed in the image."""
    config, main = (
        attempt_config.current(),
        getattr(sys.modules.get("__main__"), "__package__", None),
    )
    function = config and config.job.train_loop
    entry = function.partition(":")[0] if function else main or ""
    return {"__main__", entry.partition(".")[0]}
