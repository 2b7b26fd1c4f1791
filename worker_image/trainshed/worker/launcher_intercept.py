"""Takes over a Python that is about to run a launcher, however that was found and started."""

import importlib
import os
import sys

from trainshed.launchers import command_line, python_command, size, world

_REPLACEMENT = "trainshed.worker.launcher_replacement"
_OURS = (_REPLACEMENT, "trainshed.launchers.barrier")


def take_over() -> bool:
    """For `sitecustomize`. It does not return in a launcher that must become a worker.

    Otherwise it says whether this Python is a launcher or takes the place of one, and so no worker.
    """
    words = ["python", *sys.orig_argv[1:]]
    python = python_command.parse(words)
    if python and python.kind == "-m" and python.target in _OURS:
        return True
    if not (python and command_line.read(words)):
        return False
    if world.JOINED_VARIABLE not in os.environ and world.current():
        importlib.import_module(_REPLACEMENT).try_at_startup(words)
        # Not here: the interpreter is still starting, so a library may not be found yet.
        os.execv(sys.executable, [sys.executable, *python.flags, "-m", _REPLACEMENT, *words])
    if (here := world.current()) and size.only_describes_job(os.environ):
        for name in here.torchrun_defaults():  # or a worker's own torchrun would wait for all pods
            os.environ.pop(name, None)
    return True
