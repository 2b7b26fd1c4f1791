"""The S3 server in a network namespace of its own, behind a link that the kernel shapes.

It changes the network that it runs in, so run it only in the sandbox.
"""

import contextlib
import dataclasses
import subprocess
import time

import psutil

from tests.support import s3

NEAR_ADDRESS = "10.78.0.1"

_FAR_ADDRESS = "10.78.0.2"
_NAME = "storage"  # of the namespace, and of the link at both ends
_HEADER_BYTES = 66  # of Ethernet, IP and TCP, so that acknowledgements count for nothing
_QUIET_S, _QUIET_BYTES = 1.5, 2**17


@dataclasses.dataclass(frozen=True)
class SlowS3:
    server: s3.S3Server

    def bytes_read(self):
        counters = psutil.net_io_counters(pernic=True)[_NAME]
        return counters.bytes_recv - _HEADER_BYTES * counters.packets_recv

    def bytes_written(self):
        counters = psutil.net_io_counters(pernic=True)[_NAME]
        return counters.bytes_sent - _HEADER_BYTES * counters.packets_sent

    def wait_until_written(self, total, timeout_s=300):
        deadline = time.monotonic() + timeout_s
        while (missing := total - self.bytes_written()) > 0:
            if time.monotonic() > deadline:
                raise TimeoutError(f"{missing} bytes have not come to storage")
            time.sleep(0.02)

    def wait_until_quiet(self, timeout_s=300):
        """Returns the time at which the writing ended."""
        began = busy = time.time()
        written = self.bytes_written()
        while (now := time.time()) < busy + _QUIET_S:
            if now > began + timeout_s:
                raise TimeoutError("the writing to storage does not end")
            if self.bytes_written() > written + _QUIET_BYTES:
                busy, written = now, self.bytes_written()
            time.sleep(0.05)
        return busy


@contextlib.contextmanager
def serve(directory, bytes_per_s, **options):
    """All clients share `bytes_per_s`, in each direction. `options` are for `s3.serve`."""
    shape = f"root tbf rate {8 * bytes_per_s}bit burst 512kb latency 50ms"
    _run(f"ip netns add {_NAME}")
    try:
        _run(f"ip link add name {_NAME} type veth peer name {_NAME} netns {_NAME}")
        for where, address in (("", NEAR_ADDRESS), (f"-n {_NAME}", _FAR_ADDRESS)):
            _run(f"ip {where} address add {address}/30 dev {_NAME}")
            _run(f"ip {where} link set dev {_NAME} up")
            _run(f"tc {where} qdisc add dev {_NAME} {shape}")
        _run(f"ip -n {_NAME} link set dev lo up")
        _run(f"ip -n {_NAME} route add default via {NEAR_ADDRESS}")
        network = f"/run/netns/{_NAME}"
        with s3.serve(directory, _FAR_ADDRESS, network=network, **options) as server:
            yield SlowS3(server)
    finally:
        subprocess.run(["ip", "link", "delete", "dev", _NAME], check=False)
        _run(f"ip netns delete {_NAME}")


def _run(command):
    subprocess.run(command.split(), check=True)
