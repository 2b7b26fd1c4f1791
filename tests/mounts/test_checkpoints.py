"""The suites of checkpoints and of the run's record, with all their files on one node's mount."""

import pytest

from tests.unit.checkpoints.test_run import *  # noqa: F403
from tests.unit.checkpoints.test_workdir import *  # noqa: F403
from tests.unit.record.test_stream import *  # noqa: F403
from trainshed.checkpoints import Storage


# Unlike S3, SeaweedFS goes on listing a prefix that rclone has emptied, which these tests notice.
@pytest.fixture(params=["nfs", "s3fs", "rclone-of-a-directory"])
def mount(request):
    return request.param


@pytest.fixture
def tmp_path(views):
    return views.nodes[0]


@pytest.fixture
def local(tmp_path):
    return Storage.at(tmp_path / "storage", "run")


@pytest.fixture
def storage(local):
    return local
