"""Copies between pods, through real agents."""

import signal

from tests.agent.harness import Group, until
from tests.agent.workdir.test_work_dir import WAYS, start
from trainshed.protocol.messages import Teacher

__all__ = ["start"]

# Rank 1 writes more files than are stored at once, and then does what the test says.
PROGRAM = """
    import os, pathlib, sys
    from helpers import get, put
    from trainshed.ipc import channel
    from trainshed.ipc.packets import Kind

    rank, attempt = os.environ["RANK"], int(os.environ["TORCHELASTIC_RESTART_COUNT"]) + 1
    held = pathlib.Path(os.environ["TRAINSHED_ATTEMPT_CONFIG"]).with_name("held")
    places = [pathlib.Path("out"), pathlib.Path(".trainshed-resume"), held]
    put(f"saw-{attempt}-{rank}", [len(list(place.glob("*"))) for place in places])
    if attempt == 1 and rank == "1":
        for place, count in zip(places, (40, 2, 1)):
            place.mkdir()
            for number in range(count):
                (place / str(number)).write_text("state")
    channel.send(Kind.SAVED, {"step": 10 * attempt})
    put(f"wrote-{attempt}-{rank}")
    get(f"wrote-{attempt}-0"), get(f"wrote-{attempt}-1")
    if attempt == 1 and "WAIT" in os.environ:
        get("never")
    sys.exit(attempt == 1)
"""


def copies(agent):
    return list((agent.root / "scratch/copies").glob("*/*"))


async def test_a_restart_does_not_wait_for_storage(start, run):
    group = await start(PROGRAM, **WAYS["mirror"])
    await group.run(1)
    told = next(state for state in group[1].operator.states if state.phase == "ended").work_dir
    assert (told.behind, told.saved_step, told.durable_step) == (True, 10, None)

    await group.succeed(2)

    assert await group.get("saw-2-0") == await group.get("saw-2-1") == [40, 2, 1]
    for agent in group.agents:
        await agent.operator.wait_for(
            lambda s: s.work_dir.durable_step == 20 and not s.work_dir.behind
        )
    assert len(list((run / "workdir/out").iterdir())) == 40


async def test_an_agent_stores_what_it_holds_before_it_exits(start, run):
    group = await start(PROGRAM, **WAYS["mirror"])
    await group.run(1)
    # An attempt that is claimed, and never begins.
    group.order_run(2, only=[0])
    await until(lambda: list(run.glob(".trainshed/workdir/**/claims/0000000002-*")))
    group.order_stop(2)
    await group.ended(2)
    group[1].process.send_signal(signal.SIGTERM)
    await group[1].exit_code()
    assert len(list((run / "workdir/out").iterdir())) == 40


async def test_without_storage_the_adapters_files_and_the_held_ones_outlive_their_pod(start):
    group = await start(PROGRAM, storage_path=None, env={"WAIT": "1"})
    spare = (await start(PROGRAM, count=1, storage_path=None, env={"SHARED": str(group.shared)}))[0]
    group.order_run()
    teacher = Teacher(pod=group[0].name, host=group[0].host, port=group[0].port)
    spare.operator.order("stop", 0, teacher=teacher)
    await until(lambda: len(copies(spare)) == 3, group.logs)
    group[1].kill()
    await group[0].operator.ended()

    later = Group([group[0], spare], group.job, group.shared)
    await later.succeed(2)

    assert await later.get("saw-2-0") == await later.get("saw-2-1") == [0, 2, 1]
    await until(lambda: copies(group[0]) == copies(spare) == [])


async def test_a_pod_that_announces_no_checkpoint_holds_up_no_removal(start, run):
    source = """
        import os, pathlib
        from helpers import get
        from trainshed.ipc import channel
        from trainshed.ipc.packets import Kind

        if os.environ["RANK"] == "0":
            channel.send(Kind.SAVED, {"step": 1})
            pathlib.Path("out/old").unlink()
        get("go")
    """
    (old := run / "workdir/out/old").parent.mkdir(parents=True)
    old.touch()
    group = await start(source, **WAYS["mirror"])
    group.order_run()
    await until(lambda: not old.exists(), group.logs)
