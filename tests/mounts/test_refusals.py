"""A mount that cannot keep a run is named, with its remedy, before any training."""

import pytest

from tests.agent.programs import program
from tests.agent.workdir.test_work_dir import start
from trainshed.checkpoints import StorageUnsharedError, StorageUnsupportedError, checks

__all__ = ["start"]

# Where the agents keep no working directory, it is the workers that open storage first.
OPENERS = {"agent": {}, "worker": {"keep_paths": []}}
PROGRAM = """
    trainshed.get_checkpoint()
    put(f"trained-{RANK}")
    get("never")
"""
STALE = ["rclone-with-cached-listings", "rclone-with-delayed-uploads"]


async def refusal(group, rank):
    group.order_run()
    failure = (await group[rank].operator.ended()).failure
    assert failure.permanent, failure
    assert not (group.shared / f"trained-{rank}").exists()
    return failure


@pytest.mark.parametrize("opener", OPENERS)
@pytest.mark.parametrize("mount", ["no-rename"])
async def test_a_mount_with_no_rename_is_refused(start, opener):
    failure = await refusal(await start(program(PROGRAM), **OPENERS[opener]), 0)
    assert failure.reason == "StorageUnsupported"
    assert "cannot rename files" in failure.summary
    assert "s3://BUCKET" in failure.summary


@pytest.mark.parametrize("opener", OPENERS)
@pytest.mark.parametrize("mount", STALE)
async def test_a_bucket_that_shows_files_late_is_refused(start, opener):
    failure = await refusal(await start(program(PROGRAM), **OPENERS[opener]), 1)
    assert failure.reason == "StorageUnshared"
    assert "--dir-cache-time=0 --vfs-cache-mode=off" in failure.summary


@pytest.mark.parametrize("mount", ["no-rename"])
def test_a_check_names_the_lack_of_rename(views):
    with pytest.raises(StorageUnsupportedError, match="cannot rename files"):
        checks.check_path(str(views.nodes[0]))
    assert [path.name for path in views.own.iterdir()] == ["kept"]


@pytest.mark.parametrize("mount", STALE)
def test_a_check_names_files_that_show_late(views):
    here, there = map(str, views.nodes[:2])
    checks.look(there, "name")
    checks.show(here, "name")
    with pytest.raises(StorageUnsharedError, match="no cached listings"):
        checks.expect(there, "name")
