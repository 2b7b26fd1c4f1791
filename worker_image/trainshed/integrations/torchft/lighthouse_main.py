"""The lighthouse's process: `python lighthouse_main.py DESCRIPTOR SETTINGS`.

It writes its port, or why it has none, to the socket, and ends when the agent closes that.
"""

import datetime
import importlib.util
import json
import os
import socket
import sys


def _start(settings: dict[str, int]) -> tuple[object, int]:
    spec = importlib.util.find_spec("torchft")
    if spec is None:
        raise ModuleNotFoundError("No module named 'torchft'")
    # The package's __init__ imports torch: seconds that the groups would spend waiting.
    sys.modules["torchft"] = importlib.util.module_from_spec(spec)
    coordination = importlib.import_module("torchft.coordination")
    server = coordination.LighthouseServer(bind="127.0.0.1:0", **settings)
    port = int(server.address().rpartition(":")[2])
    # A quorum waits for all that seem alive. One heartbeat of nobody's gives every group time to be
    # heard of, or the first would step alone, and all the others would have to heal from it.
    client = coordination.LighthouseClient(
        f"http://127.0.0.1:{port}", datetime.timedelta(minutes=1)
    )
    client.heartbeat("warm-up")
    return server, port


if __name__ == "__main__":
    agent = socket.socket(fileno=int(sys.argv[1]))
    try:
        server, port = _start(json.loads(sys.argv[2]))
        answer: dict[str, object] = {"port": port}
    except Exception as error:
        answer = {"error": f"{type(error).__name__}: {error}"}
    try:
        agent.sendall(json.dumps(answer).encode() + b"\n")
        agent.recv(1)
    finally:
        os._exit(0)
