"""A mount that is away is waited for, whatever the worker was doing with it."""

from tests.agent.programs import kept

# While this rank's file `away-N` exists, every call on the mount fails as on a dead FUSE mount.
MOUNT = """
import builtins, errno

SHARED, MOUNT = pathlib.Path(os.environ["SHARED"]), os.environ["MOUNT"]

def failing(call):
    def guarded(*args, **kwargs):
        if any(str(arg).startswith(MOUNT) for arg in args[:2]):
            if os.access(SHARED / f"away-{RANK}", os.F_OK):
                raise OSError(errno.ENOTCONN, os.strerror(errno.ENOTCONN))
        return call(*args, **kwargs)
    return guarded

for name in "stat lstat statvfs scandir open mkdir rename link unlink".split():
    setattr(os, name, failing(getattr(os, name)))
builtins.open = failing(builtins.open)

def go_away(rank):
    if RANK == rank:
        put(f"away-{RANK}")
"""


async def test_an_outage_at_any_stage_is_named_and_is_neither_a_failure_nor_a_hang(start, run):
    source = """
from trainshed.checkpoints import outages
outages.FIRST_PAUSE_S = outages.LONGEST_PAUSE_S = 0.05

def outage(stage, rank):
    go_away(rank)
    put(f"{stage}-{RANK}")

def upload_then_outage(checkpoint, name):
    stored = held_upload(checkpoint, name)
    if RANK == 1:
        put("away-0")
        put("commit-0")
    return stored

outage("open", 0)
trainshed.get_checkpoint()
trainshed.barrier()
get("after-open")
outage("save", 1)
trainshed.report({}, shard(1), "one")
get("after-save")
trainshed.report({}, shard(2) if RANK else None, "two", Mode.SYNC, None, upload_then_outage)
get("after-commit")
outage("restore", 1)
put(f"read-{RANK}", read(trainshed.get_checkpoint()))
get("after-restore")
outage("end", 0)
    """
    group = await start(MOUNT + source, kind="script", env={"MOUNT": str(run.parent)})
    group.put("upload")
    group.order_run()
    for stage, rank in [("open", 0), ("save", 1), ("commit", 0), ("restore", 1), ("end", 0)]:
        operator = group[rank].operator
        await group.get(f"{stage}-{rank}")
        seen = len(operator.states)
        await operator.wait_for(lambda _, told=operator.states: told[-1].storage_problem)
        assert "Storage is unreachable" in operator.states[-1].storage_problem
        if stage == "save":  # for as long as it takes the other pod to call its worker quiet
            await group[0].operator.wait_for(lambda _: group[0].operator.states[-1].quiet)
            assert not operator.states[-1].quiet, operator.states[seen:]
        (group.shared / f"away-{rank}").unlink()
        await operator.wait_for(lambda _, told=operator.states: not told[-1].storage_problem)
        group.put(f"after-{stage}")
    assert all(state.succeeded for state in await group.ended()), group.logs()
    assert kept(run) == ["one", "two"]
    assert await group.get("read-1") == {"rank-1": "2"}
    assert "waiting for storage" in group[1].log()


async def test_a_program_that_fails_while_the_mount_is_away_is_not_at_fault(start, run):
    source = """
def main():
    if not trainshed.get_checkpoint():
        trainshed.report({}, shard(1))
        raise OSError(errno.EIO, "its own")
    with trainshed.get_checkpoint().as_directory() as directory:
        go_away(0)
        open(f"{directory}/rank-0")
    """
    group = await start(MOUNT + source, 1, env={"MOUNT": str(run.parent)})
    assert (await group.run())[0].failure.reason == "Exception"
    failure = (await group.run(2))[0].failure
    assert failure.reason == "StorageUnreachable"
    assert failure.summary.endswith("is not connected, while storage was away")
