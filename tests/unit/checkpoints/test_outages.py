"""Storage that is away is waited for, and nothing else is."""

import contextlib
import errno
import os
import random

import pytest

from tests.support import s3
from tests.unit.checkpoints.helpers import names
from trainshed import checkpoints
from trainshed.checkpoints import arrow, outages, retries
from trainshed.checkpoints.commit.run import Run
from trainshed.training import storage_watch


def numbered(number):
    return OSError(number, os.strerror(number))


def raising(*errors):
    left = list(errors)

    def call():
        if left:
            raise left.pop(0)
        return "done"

    return call


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr(outages, "pause", taken.append)
    return taken


def test_an_outage_is_waited_out_with_growing_pauses(pauses):
    errors = [
        checkpoints.StorageUnreachableError("away"),
        *map(numbered, [errno.EIO, errno.ESTALE, errno.ENOTCONN, errno.ECONNREFUSED]),
        TimeoutError(),
        OSError("AWS Error NETWORK_CONNECTION during HeadObject operation: curlCode: 7"),
        OSError("AWS Error UNKNOWN (HTTP status 502) during PutObject operation"),
    ]
    told = []
    assert outages.wait_out(raising(*errors), told.append) == "done"
    assert told == errors
    assert pauses == [0.5, 1, 2, 4, 5, 5, 5, 5]


@pytest.mark.parametrize(
    "error",
    [
        *map(numbered, [errno.EACCES, errno.ENOSPC, errno.ENOENT, errno.EROFS]),
        checkpoints.StorageUnwritableError("cannot write s3://runs/UNAVAILABLE"),
        checkpoints.StorageFullError("full"),
        checkpoints.SupersededError("taken"),
        OSError("AWS Error NO_SUCH_BUCKET during PutObject operation"),
        OSError("AWS Error UNKNOWN (HTTP status 400) during HeadObject operation"),
        ValueError("HTTP status 503"),
    ],
    ids=repr,
)
def test_what_waiting_cannot_mend_is_raised_at_once(pauses, error):
    with pytest.raises(type(error)) as caught:
        outages.wait_out(raising(error), pytest.fail)
    assert caught.value is error
    assert not pauses


def test_a_call_that_neither_fails_nor_moves_is_named_after_a_while():
    ours, theirs = retries.Call(1, moved_at=100), retries.Call(2, moved_at=None)
    assert storage_watch.describe([ours], 101) == {"busy": True, "problem": None}
    assert storage_watch.describe([ours], 120) == {"busy": True, "problem": "it does not answer"}
    assert storage_watch.describe([theirs], 120) == {"busy": False, "problem": None}
    theirs.error = "refused"
    assert storage_watch.describe([theirs], 120) == {"busy": True, "problem": "refused"}


def test_a_run_on_s3_outlasts_a_connection_that_breaks_anywhere(s3_server, tmp_path, monkeypatch):
    import pyarrow.fs

    chance, told = random.Random(0), []
    weights = chance.randbytes(12 << 20)  # two parts
    (tmp_path / "source").mkdir()
    (tmp_path / "source" / "model").write_bytes(weights)

    def come_back_for_a_while(_):
        told.append(storage_watch.describe(retries.calls(), 0)["problem"])
        is_stuck = told[-3:-1] == [told[-1]] * 2
        link.cut(chance.choice([4 << 20, 40 << 20]) if is_stuck else chance.randrange(12_000))

    monkeypatch.setattr(retries, "_is_on", True)
    monkeypatch.setattr(arrow, "RETRY_DELAYS_S", ())
    monkeypatch.setattr(outages, "pause", come_back_for_a_while)
    with contextlib.closing(s3.Link(s3_server)) as link:
        filesystem = pyarrow.fs.S3FileSystem(
            access_key=s3.ACCESS_KEY,
            secret_key=s3.SECRET_KEY,
            region=s3.REGION,
            endpoint_override=f"http://{link.server.endpoint}",
            retry_strategy=pyarrow.fs.AwsStandardS3RetryStrategy(max_attempts=1),
        )
        storage = checkpoints.Storage.at(f"{s3.BUCKET}/outages", "run", filesystem)
        link.cut()
        run = Run(storage, checkpoints.Retention(1))
        for index in range(2):
            link.cut()
            upload = run.begin("latest")
            link.cut(after_bytes=11 << 20)
            storage.upload(checkpoints.Checkpoint(tmp_path / "source"), upload)
            link.cut()
            run.commit(upload, {}, index)
        link.cut()
        run.close(finished=True)
        link.cut(after_bytes=5 << 20)
        storage.checkpoint("latest").to_directory(tmp_path / "copy")
        assert names(Run(storage, checkpoints.Retention()).entries()) == ["latest"]
    assert (tmp_path / "copy" / "model").read_bytes() == weights
    assert len(told) >= 9
    assert all(problem.startswith("Storage is unreachable") for problem in told)
