"""Storage that is away is waited for, and nothing else is."""

import errno
import os

import pytest

from trainshed import checkpoints
from trainshed.checkpoints import outages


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
