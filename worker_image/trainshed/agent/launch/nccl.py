"""What NCCL would guess wrongly in a pod on the host's network."""

import contextlib
import os
import pathlib
from collections.abc import Mapping

from trainshed.agent.pod import Pod
from trainshed.protocol import gpus


def defaults(pod: Pod, interface: str | None, inherited: Mapping[str, str]) -> dict[str, str]:
    if gpus.HOST_NETWORK_VARIABLE not in inherited:
        return {}
    found = {}
    if interface:  # or it may take a CNI's bridge. Without "=", eth1 would stand for eth10 too.
        found["NCCL_SOCKET_IFNAME"] = f"={interface}"
    # It knows a machine by its host name, and would refuse two pods that time-slice one GPU.
    if pod.private_shm and gpus.Grant.of(inherited).number == 1:
        found["NCCL_HOSTID"] = pod.name
    configured = _configured(inherited)
    return {name: value for name, value in found.items() if name not in configured}


def _configured(inherited: Mapping[str, str]) -> set[str]:
    """The settings in NCCL's own files, which a variable would override."""
    own = inherited.get("NCCL_CONF_FILE") or os.path.expanduser("~/.nccl.conf")
    lines: list[str] = []
    for file in (own, "/etc/nccl.conf"):
        with contextlib.suppress(OSError):
            lines += pathlib.Path(file).read_text(errors="replace").splitlines()
    return {line.partition("=")[0].strip() for line in lines}
