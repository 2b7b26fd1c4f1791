"""Storage that is away, and waiting for it to come back. Standard library only."""

import random
import re
import time
from collections.abc import Callable
from typing import TypeVar

from trainshed.checkpoints import errors
from trainshed.runtime import mount

T = TypeVar("T")

FIRST_PAUSE_S = 0.5
LONGEST_PAUSE_S = 5.0  # GPUs stand idle for up to this long once storage is back

# pyarrow raises a bare OSError for nearly everything, so the text is all there is to go by.
_TEXT = re.compile(
    # S3
    r"SLOW_DOWN|INTERNAL_FAILURE|SERVICE_UNAVAILABLE|NETWORK_CONNECTION|REQUEST_TIMEOUT|THROTTLING"
    r"|NO_SUCH_UPLOAD"  # a restarted server has forgotten the parts so far
    r"|AWS Error UNKNOWN(?! \(HTTP status 4)|HTTP status (408|429|5(?!01|07)\d\d)"
    # Google Cloud Storage
    r"|UNAVAILABLE|DEADLINE_EXCEEDED|RESOURCE_EXHAUSTED|Status\(INTERNAL"
    # Azure
    r"|ServerBusy|InternalError|OperationTimedOut|Azure Error: \[\w*\] (408|429|50[0234])"
    r"|Fail to get a new connection|Error while (sending|reading|polling)|Connection (was )?closed"
)


def is_outage(error: BaseException) -> bool:
    """Whether `error` says that storage is away, so that the same call may work later."""
    if isinstance(error, errors.StorageError):
        return isinstance(error, errors.StorageUnreachableError)
    if isinstance(error, OSError) and mount.is_outage(error):
        return True
    return type(error) is OSError and not error.errno and bool(_TEXT.search(str(error)))


def wait_out(call: Callable[[], T], on_wait: Callable[[Exception], object]) -> T:
    """Returns what `call` does, calling it again for as long as storage is away.

    `on_wait` is told of the error before each pause, and ends the wait if it raises.
    """
    pause_s = FIRST_PAUSE_S
    while True:
        try:
            return call()
        except Exception as error:
            if not is_outage(error):
                raise
            on_wait(error)
        pause(pause_s)
        pause_s = min(2 * pause_s, LONGEST_PAUSE_S)


def pause(about_s: float) -> None:
    # Not the global generator: training code has seeded that, on every rank alike.
    time.sleep(about_s * random.SystemRandom().uniform(0.5, 1.5))
