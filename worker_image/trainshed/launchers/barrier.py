"""Ends a script's launcher line only when the program has ended in every worker, as torchrun does.

The next line may read what rank 0 saved last, or start another group on the same port. The workers
meet on that port: it is free for this just when rank 0's program, and so its store, is gone.
"""

import contextlib
import os
import resource
import socket
import sys
import threading
import time

from trainshed.launchers import place
from trainshed.worker import briefing

_GREETING = b"trainshed barrier\n"  # rank 0 speaks first, so that its store is sent nothing
_POLL_S = 0.05
_PATIENCE_S = 1.0
_REMINDER_S = 60.0
_REMINDER = "trainshed: this launcher's line waits until every worker has run it to its end"


def wait(here: place.Place) -> None:
    """Not in a drain, which may have cut the others short."""
    calm = briefing.calm_file(os.environ[briefing.FILE_VARIABLE])
    address = here.brief.assignment.leader_host, here.master_port

    def receive(connection: socket.socket) -> bytes:
        while calm.exists():
            with contextlib.suppress(TimeoutError):
                return connection.recv(len(_GREETING))
        return b""

    if here.rank == 0:
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # a socket for each worker
        family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        arrived: list[socket.socket] = []
        with socket.create_server(address, family=family, backlog=here.workers) as listener:
            listener.settimeout(_PATIENCE_S)
            while len(arrived) < here.workers - 1 and calm.exists():
                with contextlib.suppress(TimeoutError):
                    arrived.append(listener.accept()[0])
        for connection in arrived:
            with connection:
                connection.sendall(_GREETING)
        return
    while calm.exists():
        with contextlib.suppress(OSError), socket.create_connection(address, _PATIENCE_S) as line:
            is_own_echo = line.getsockname() == line.getpeername()  # TCP allows that
            if not is_own_echo and receive(line) == _GREETING:
                return
        time.sleep(_POLL_S)


if __name__ == "__main__":
    current = place.current()
    # A line that asks for one process and forms no group may be this worker's alone.
    if current and current.joinings() > int(sys.argv[1]):
        reminder = threading.Timer(_REMINDER_S, print, [_REMINDER], {"file": sys.stderr})
        reminder.daemon = True
        reminder.start()
        wait(current)
