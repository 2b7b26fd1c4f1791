"""How a pod that waits gets the lessons of one that works.

They hold what a program has put in its environment, as from a .env file. So they go from agent to
agent alone, and are encrypted with the job's key.
"""

import asyncio
import contextlib
import hashlib
import json
import os
import zlib

from trainshed.agent.pod import Pod
from trainshed.protocol import framing, stream
from trainshed.protocol.messages import Teacher
from trainshed.standby.handover import Message

_NONCE_BYTES = 16


async def teach(link: stream.Stream, pod: Pod, known: Message) -> None:
    nonce = os.urandom(_NONCE_BYTES)
    # Outside a cluster, each pod has its directories in a place of its own.
    text = f"{_root(pod)}\n{json.dumps(known)}"
    link.send_bytes(nonce + _cipher(pod, nonce, zlib.compress(text.encode())))
    await link.drain()


async def ask(teacher: Teacher, pod: Pod) -> Message:
    """The answer is empty if the teacher cannot be reached."""
    with contextlib.suppress(*stream.ERRORS):
        link = await stream.dial(
            teacher.host, teacher.port, key=pod.key, pod=teacher.pod, role=framing.Role.LEARNER
        )
        with contextlib.closing(link):
            sealed = await asyncio.wait_for(link.receive_bytes(), stream.FRAME_TIMEOUT_S)
        nonce, rest = sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:]
        root, _, text = zlib.decompress(_cipher(pod, nonce, rest)).decode().partition("\n")
        return dict(json.loads(text.replace(root, _root(pod))))
    return {}


def _root(pod: Pod) -> str:
    return json.dumps(f"{pod.scratch.parent}/")[1:-1]


def _cipher(pod: Pod, nonce: bytes, data: bytes) -> bytes:
    """It also deciphers. The frame's signature protects the result from change."""
    pad = hashlib.shake_256(b"lessons" + pod.key + nonce).digest(len(data))
    return (int.from_bytes(data, "big") ^ int.from_bytes(pad, "big")).to_bytes(len(data), "big")
