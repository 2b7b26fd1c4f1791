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


@pytest.mark.parametrize("mount", ["s3fs"])
def test_a_directory_that_was_shared_in_a_bucket_comes_back_with_its_links(new_pod, views):
    shared = views.own / "storage/run/workdir"
    (shared / "out/step-1").mkdir(parents=True)
    (shared / "out/step-1/model").write_text("1")
    (shared / "out/last").symlink_to("step-1")
    expected = {"out/step-1/model": "1", "out/last": "-> step-1"}
    assert new_pod().begin(1).contents() == expected
    pod = new_pod().begin(2)
    assert pod.contents() == expected

    (pod.root / "out/last").unlink()
    pod.write({"out/last/model": "2"})
    pod.save()
    assert new_pod().begin(3).contents() == {"out/step-1/model": "1", "out/last/model": "2"}
