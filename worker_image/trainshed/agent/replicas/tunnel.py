"""A local connection, carried to another agent over an authenticated stream."""

import asyncio
import contextlib
import enum

from trainshed.ipc.packets import READ_BYTES
from trainshed.protocol import stream


class Service(str, enum.Enum):
    LIGHTHOUSE = "lighthouse"
    ELECTION = "arbiter"  # as version 1 of the protocol spells it


async def splice(
    link: stream.Stream, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """Copy both ways, until either side closes."""

    async def outwards() -> None:
        with contextlib.suppress(*stream.ERRORS), contextlib.closing(link):
            while data := await reader.read(READ_BYTES):
                link.send_bytes(data)
                await link.drain()

    link.limit_reads(READ_BYTES)
    sending = asyncio.create_task(outwards())
    try:
        with contextlib.suppress(*stream.ERRORS):
            while True:
                writer.write(await link.receive_bytes())
                await writer.drain()
    finally:
        sending.cancel()
