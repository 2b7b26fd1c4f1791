"""Real FUSE mounts. Each has a daemon and caches of its own, as one node's mount has."""

import contextlib
import ctypes
import os
import pathlib
import subprocess

from tests.e2e.cluster import wait_until
from tests.support import s3

_CLONE_NEWNS = 0x20000
_CACHE_S = 3600  # NFS has 30 to 60, but no test may pass by outlasting a cache


def enter_private_namespace():
    """From here on, this thread and its children mount where nobody else sees it."""
    libc = ctypes.CDLL(None, use_errno=True)
    assert libc.unshare(_CLONE_NEWNS) == 0, f"root is needed: {os.strerror(ctypes.get_errno())}"
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)


def nfs(directory, *flags):
    """Like NFS, it caches names, their absence and attributes, and lists a directory afresh."""
    caches = (f"{name}_timeout={_CACHE_S}" for name in ("entry", "negative", "attr"))
    options = ",".join(caches)
    return lambda point: ["bindfs", "-f", "-o", options, *flags, directory, point]


def s3fs(server, *options):
    given = [f"url=http://{server.endpoint}", "use_path_request_style", "allow_other", *options]
    return lambda point: ["s3fs", s3.BUCKET, point, "-f", "-o", ",".join(given)]


def bucket_of(server):
    return f":s3,provider=Other,env_auth,endpoint='http://{server.endpoint}':{s3.BUCKET}"


def rclone(remote, *flags):
    return lambda point: ["rclone", "mount", remote, point, "--config=", "--allow-other", *flags]


@contextlib.contextmanager
def mounted(command, point, inside=None):
    """`inside` is a process in whose mount namespace to mount, if not in this one."""
    pathlib.Path(point).mkdir(parents=True, exist_ok=True)
    enter = ["nsenter", f"--target={inside}", "--mount"] if inside else []
    keys = {"AWS_ACCESS_KEY_ID": s3.ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": s3.SECRET_KEY}
    keys |= {"AWSACCESSKEYID": s3.ACCESS_KEY, "AWSSECRETACCESSKEY": s3.SECRET_KEY}  # for s3fs
    daemon = subprocess.Popen(
        [*enter, "setpriv", "--pdeathsig=KILL", *command(str(point))],
        env={"PATH": os.environ["PATH"], "AWS_EC2_METADATA_DISABLED": "true", **keys},
        stdout=subprocess.DEVNULL,
    )

    def is_up():
        assert daemon.poll() is None, f"{daemon.args} ended"
        return f" {point} " in pathlib.Path(f"/proc/{inside or 'self'}/mountinfo").read_text()

    try:
        wait_until(is_up)
        yield point
    finally:
        subprocess.run([*enter, "umount", "--lazy", point], check=False)
        daemon.kill()
        daemon.wait()
