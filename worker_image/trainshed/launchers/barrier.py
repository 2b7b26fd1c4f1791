"""Ends a script's launcher line only when the program has ended in every worker, as torchrun does.

The next line may read what rank 0 saved last, or start another group on the same port. The workers
meet on that port: it is free for this just when rank 0's program, and so its store, is gone.
"""

import contextlib
import resource
import socket
import sys
import time

from trainshed.launchers import sync_points, world

_GREETING = b"trainshed barrier\n"  # rank 0 speaks first, so that its store is sent nothing
_POLL_S = 0.05


def wait(here: world.Place) -> None:
    """If another worker fails or is cut short by a drain, the agent ends this one too."""
    address = here.config.assignment.leader_host, here.master_port
    if here.rank == 0:
        _gather(address, here.workers - 1)
        return
    while True:
        with contextlib.suppress(OSError), socket.create_connection(address, None) as connection:
            is_own_echo = connection.getsockname() == connection.getpeername()  # TCP allows that
            if not is_own_echo and connection.recv(len(_GREETING), socket.MSG_WAITALL) == _GREETING:
                return
        time.sleep(_POLL_S)


def _gather(address: tuple[str, int], count: int) -> None:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # a socket for each worker
    family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
    with socket.create_server(address, family=family, backlog=count) as listener:
        listener.settimeout(None)
        arrived = [listener.accept()[0] for _ in range(count)]
    for connection in arrived:
        with connection:
            connection.sendall(_GREETING)


if __name__ == "__main__":
    current = world.current()
    # A line that asks for one process and forms no group may be this worker's alone.
    if current and current.joinings() > int(sys.argv[1]):
        with sync_points.waiting_at(current, "to run a launcher's line to its end"):
            wait(current)
