"""What differs under `trainshed run`: above all, the workers stay off the network.

torch's store listens on every address, whichever it is told of, and lets anyone in. In a pod that
is what peers need. On a laptop it would be open to whatever network that is on.
"""

import contextlib
import os
import socket

ADDRESS = "127.0.0.1"
_SWITCH = "TRAINSHED_LOCAL_RUN"
VARIABLES = {
    _SWITCH: "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or Ray swaps loopback for the machine's address
}


def is_on() -> bool:
    return bool(os.environ.get(_SWITCH))


def store_options(port: int) -> dict[str, int]:
    """What to add to the arguments of the `TCPStore` that is the server."""
    if is_on():
        # If the port is taken, torch shares the store that this process has there, or says why not.
        with contextlib.suppress(OSError):
            return {"master_listen_fd": socket.create_server((ADDRESS, port)).detach()}
    return {}
