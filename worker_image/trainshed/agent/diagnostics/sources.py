"""Reads the source lines that stacks show. The files may be on the mount that is stuck."""

import asyncio
import contextlib
import linecache
import threading
import time
from collections.abc import Iterable

_WAIT_S = 2.0
_POLL_S = 0.02

Sources = dict[str, list[str]]  # the lines of each file

# A daemon outside asyncio's executor, which the agent needs for other work and joins at its exit.
_reader: threading.Thread | None = None


async def read(files: Iterable[str]) -> Sources:
    """Those that can be read soon. There are none while an earlier read is stuck."""
    global _reader
    if _reader and _reader.is_alive():
        return {}
    sources: Sources = {}
    reader = _reader = threading.Thread(
        target=_read_into, args=(sources, dict.fromkeys(files)), daemon=True
    )
    with contextlib.suppress(RuntimeError):  # the workers have used up the pod's threads
        reader.start()
    deadline = time.monotonic() + _WAIT_S
    while reader.is_alive() and time.monotonic() < deadline:
        await asyncio.sleep(_POLL_S)
    return sources.copy()


def _read_into(sources: Sources, files: Iterable[str]) -> None:
    for file in files:
        sources[file] = linecache.getlines(file)
    linecache.clearcache()
