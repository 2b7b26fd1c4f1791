import contextlib
import uuid

import pytest

from tests.adapters.held_checkpoints.job import COMMON, Job
from tests.agent.conftest import pods  # noqa: F401
from tests.agent.programs import program
from tests.support import s3
from tests.unit.checkpoints.conftest import offline, s3_server  # noqa: F401
from trainshed.checkpoints import Storage


@pytest.fixture
def job(pods, s3_server):  # noqa: F811
    async def start(source, count=1, path=None, kind="function", **options):
        place = uuid.uuid4().hex
        options = {"workers_per_pod": 2 // count, "callbacks": ["train:Early"]} | options
        storage_path = path or link.server.uri(place)
        group = await getattr(pods, kind)(
            program(COMMON + source), count, storage_path=storage_path, **options
        )
        return Job(group, link, Storage.at(path or s3_server.uri(place), "job-uid"))

    with contextlib.closing(s3.Link(s3_server)) as link:
        yield start
