"""Where workers listen, for the libraries that connect them by themselves."""

import json
import os
import socket
from typing import NamedTuple

from trainshed.ipc import channel, packets
from trainshed.protocol import job


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def own_host() -> str:
    return os.environ.get(job.POD_IP_VARIABLE, "127.0.0.1")


def exchange() -> list[Address]:
    """Every rank's IP and a port that is free there, in rank order. All ranks call this."""
    host = own_host()
    # Held until all have chosen, or two workers on one network could be given the same port.
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as holder:
        holder.bind(("", 0))
        own = json.dumps([host, holder.getsockname()[1]]).encode()
        everyone = channel.collective("exchange_addresses", packets.Pattern.ALL_GATHER, own)
    return [Address(*json.loads(address)) for address in everyone]
