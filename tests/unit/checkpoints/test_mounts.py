"""Which mounts are buckets, by what their drivers put in the mount table."""

import errno
import os

import pytest

from trainshed.checkpoints import (
    Retention,
    StorageUnreachableError,
    StorageUnsupportedError,
    checks,
    mounts,
)
from trainshed.checkpoints.commit.run import Run
from trainshed.checkpoints.local import LocalFilesystem


@pytest.mark.parametrize(
    ("described", "is_bucket"),
    [
        ("fuse mountpoint-s3", True),
        ("fuse my-bucket", True),
        ("fuse /dev/fuse", True),
        ("fuse.gcsfuse my-bucket", True),
        ("fuse.rclone remote:bucket", True),
        ("fuse.s3fs s3fs", True),
        ("fuse /srv/runs", False),
        ("fuse.juicefs JuiceFS:runs", False),
        ("fuseblk /dev/sdb1", False),
        ("nfs4 server:/runs", False),
    ],
)
def test_the_mount_on_top_says_whether_a_path_is_in_a_bucket(described, is_bucket):
    table = mounts.parse(
        "1 0 0:1 / / rw - overlay overlay rw\n"
        "2 1 0:2 / /my\\040runs rw shared:1 - fuse.s3fs hidden rw\n"
        f"3 2 0:3 / /my\\040runs rw shared:2 master:1 - {described} rw\n"
    )
    assert mounts.holding("/my runs/run", table).is_bucket is is_bucket
    assert not mounts.holding("/my runs2", table).is_bucket


def test_a_rename_that_is_not_implemented_is_named(local, tmp_path, monkeypatch):
    def rename(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(os, "rename", rename)
    for use in (lambda: Run(local, Retention()), lambda: checks.check_path(str(tmp_path))):
        with pytest.raises(StorageUnsupportedError, match=r"cannot rename files.*s3://BUCKET"):
            use()
    assert os.listdir(tmp_path) == ["storage"]


def test_a_removal_from_a_bucket_that_an_outage_cuts_short_says_so(tmp_path, monkeypatch):
    def unlink(*_, **__):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    (tmp_path / "step").mkdir()
    (tmp_path / "step/model").touch()
    with monkeypatch.context() as outage:
        outage.setattr(os, "unlink", unlink)
        with pytest.raises(StorageUnreachableError):
            LocalFilesystem(is_bucket=True).remove(str(tmp_path / "step"))
