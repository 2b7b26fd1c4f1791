"""The way into every Python that a command starts, be it a launcher, a worker or a worker's child.

The agent puts this directory on a command's PYTHONPATH, and any interpreter may run this file.
"""

import os
import sys

_OLDEST_PYTHON = (3, 10)


def _run_the_images_own() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


# Ray's own processes have no attempt config.
if sys.version_info >= _OLDEST_PYTHON and "TRAINSHED_ATTEMPT_CONFIG" in os.environ:
    from trainshed.standby import handover

    handover.stand_in(os.path.dirname(os.environ["TRAINSHED_ATTEMPT_CONFIG"]))
    from trainshed.worker import launcher_intercept, under_shell

    if not launcher_intercept.take_over():
        under_shell.enter()
_run_the_images_own()
