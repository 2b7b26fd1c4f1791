"""Asks the pod's agent for its workers' stacks, and prints them as JSON.

`trainshed stacks` runs `main` by pods/exec in pods of every version, so the name must stay.
"""

import json
import signal
import sys

from trainshed.agent import paths
from trainshed.ipc import channel
from trainshed.ipc.packets import Kind, Packet
from trainshed.protocol import job as layout

_AGENT_WAIT_S = 120


def main() -> None:
    # The answer is worth its short wait, also to an exec that is being ended.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGHUP})
    signal.signal(signal.SIGALRM, lambda *_: sys.exit("its agent does not answer"))
    signal.alarm(_AGENT_WAIT_S)
    try:
        agent = channel.dial(paths.resolve(layout.SCRATCH_DIR) / paths.CONFIG_FILE)
    except (FileNotFoundError, ConnectionRefusedError):  # no attempt is running
        print("[]")
        return
    agent.send(Packet(Kind.POD_STACKS))
    answer = next(agent.incoming(), None)
    print(json.dumps(answer.fields["stacks"] if answer else []))
