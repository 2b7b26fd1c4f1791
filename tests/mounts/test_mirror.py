"""The suite of the working directory's copies, with each pod on another mount than the last."""

import itertools

import pytest

from tests.unit.workdir.mirror.pods import Pod
from tests.unit.workdir.mirror.test_sync import *  # noqa: F403


@pytest.fixture
def new_pod(tmp_path, views):
    numbers, nodes = itertools.count(), itertools.cycle((views / "storage").nodes)
    return lambda **options: Pod(tmp_path / f"pod-{next(numbers)}", next(nodes), **options)


@pytest.fixture
def storage(views, mount):
    """Tests know an object store by its being text, and ask less of its directories."""
    path = views.own / "storage"
    return path if mount == "nfs" else str(path)
