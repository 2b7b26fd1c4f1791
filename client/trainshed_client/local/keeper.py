"""Stands where a pod's container would: when it ends, nothing of the pod is left.

It starts the agent, and adopts whatever that leaves behind. It holds one end of a socket, the
lifeline, which closes however the command ends, SIGKILL included. When that closes or the agent
exits, it kills all of its own descendants and no other process.
"""

import asyncio
import contextlib
import json
import pathlib
import shutil
import signal
import socket
import sys
from typing import Any

from trainshed.agent.process import processes, shared_memory
from trainshed.protocol import job as layout


async def keep(lifeline: socket.socket, root: pathlib.Path) -> int:
    """Returns the agent's exit code, as a shell would give it."""
    tree, leftovers = processes.Tree(), shared_memory.Leftovers(private_directory=None)
    reader, writer = await asyncio.open_connection(sock=lifeline, limit=1 << 24)
    try:
        start = json.loads(await reader.readline())
    except ValueError:  # the command ended before it had said what to start
        return 1
    argv = [start["python"], str(root / "job" / layout.AGENT_FILE)]
    agent = tree.spawn(argv, start["variables"], pathlib.Path(), 1, 2, ())
    cut = asyncio.ensure_future(reader.read())
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, cut.cancel)
    endings: list[asyncio.Future[Any]] = [agent.exit_code, cut]
    await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
    writer.close()

    leftovers.note_use(tree.descendants)
    try:
        await tree.kill_all()
    except processes.UnkillableError as error:
        with contextlib.suppress(OSError):
            print(f"trainshed: {error}", file=sys.stderr)
        return layout.EXIT_WEDGED
    await leftovers.remove()
    code = await agent.exit_code
    return code if code >= 0 else 128 - code


def main() -> int:
    descriptor, root = int(sys.argv[1]), pathlib.Path(sys.argv[2])
    try:
        return asyncio.run(keep(socket.socket(fileno=descriptor), root))
    finally:
        shutil.rmtree(root, ignore_errors=True)


if __name__ == "__main__":
    sys.exit(main())
