"""What a path is mounted from, and how to get past what its mount has cached."""

import contextlib
import os
import re
from typing import NamedTuple

from trainshed.checkpoints import layout

# Any other FUSE mount counts as a bucket, since the CSI drivers of buckets give no subtype.
_FUSE_FILESYSTEMS = {
    "ceph-fuse",
    "daos",
    "fuse-overlayfs",
    "glusterfs",
    "juicefs",
    "mfs",
    "quobyte",
    "seaweedfs",
    "sshfs",
}


class Mount(NamedTuple):
    point: str
    kind: str
    source: str  # the directory of the filesystem that is at `point`
    device: str

    @property
    def is_bucket(self) -> bool:
        """There, directories are only prefixes, and links and modes may be lost."""
        driver, _, subtype = self.kind.partition(".")
        shows_directory = not subtype and re.match("/(?!dev/)", self.device)  # as bindfs does
        return driver == "fuse" and subtype not in _FUSE_FILESYSTEMS and not shows_directory


def table() -> list[Mount]:
    try:
        with open("/proc/self/mountinfo", errors="surrogateescape") as file:
            return parse(file.read())
    except FileNotFoundError:  # a local run need not be on Linux
        return []


def parse(mountinfo: str) -> list[Mount]:
    halves = (line.partition(" - ") for line in mountinfo.split("\n") if line)
    rows = ((first.split(" "), second.split(" ")) for first, _, second in halves)
    return [Mount(_unescaped(row[4]), kind, row[3], device) for row, (kind, device, *_) in rows]


def holding(path: str, mounts: list[Mount]) -> Mount | None:
    """Of several at one point, the last is on top."""
    above = (mount for mount in mounts if layout.contains(mount.point, path))
    return max(reversed(list(above)), key=lambda mount: len(mount.point), default=None)


def is_bucket(path: str) -> bool:
    mount = holding(os.path.realpath(path), table())
    return bool(mount and mount.is_bucket)


def look_up(path: str) -> None:
    """Has the kernel ask anew what `path` is, as it must before it makes a link there.

    Nothing is ever made, because no directory can be linked to.
    """
    with contextlib.suppress(OSError):
        os.link("/", path)


def reveal(path: str, *, in_bucket: bool = False) -> None:
    """For a path that seems to be missing: a mount may remember that for a minute or more."""
    parent = os.path.dirname(path := os.path.abspath(path))
    if not os.path.isdir(parent):
        reveal(parent, in_bucket=in_bucket)
    # NFS checks a directory's names as that is opened, and a bucket's driver as it is listed.
    with contextlib.suppress(OSError), os.scandir(parent) as children:
        if in_bucket:
            next(children, None)
    look_up(path)


def _unescaped(text: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), text)
