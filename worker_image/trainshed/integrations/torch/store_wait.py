"""Spares warm workers torch's back-off when they are quicker than rank 0's store.

After one refused connection torch sleeps for up to a second, which is several restarts' worth.
"""

import functools
import socket
import time
from typing import Any

from trainshed.runtime import import_hooks

_TIMEOUT_S = 2.0  # after that, the back-off no longer matters
_DELAYS_S = (0.002, 0.05)  # the first and the longest


def install() -> None:
    import_hooks.after_import({"torch.distributed.rendezvous": _patch})


def _patch(module: object) -> None:
    create = getattr(module, "_create_c10d_store", None)
    if create is None:
        return

    @functools.wraps(create)
    def create_when_listening(*args: Any, **kwargs: Any) -> Any:
        match args:
            case (str(host), int(port), int(rank), *_) if rank != 0:
                _wait_for_listener(host, port)
        return create(*args, **kwargs)

    vars(module)["_create_c10d_store"] = create_when_listening


def _wait_for_listener(host: str, port: int) -> None:
    deadline = time.monotonic() + _TIMEOUT_S
    delay, longest = _DELAYS_S
    while time.monotonic() < deadline:
        try:
            socket.create_connection((host, port), _TIMEOUT_S).close()
        except ConnectionRefusedError:
            time.sleep(delay)
            delay = min(1.2 * delay, longest)
            continue
        except (OSError, ValueError, OverflowError):
            pass  # torch will say what is wrong
        return
