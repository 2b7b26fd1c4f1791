"""In a training call, a drain stops every rank at one step, however far apart they are."""

from tests.agent.workers.test_drains import drained, order_drain
from tests.agent.workers.test_stopping import agent_with

PROGRAM = """
    import itertools, os, signal, time
    import helpers, trainshed
    from trainshed.ipc.stop_step import Agreement

    rank = int(os.environ["RANK"])
    signal.signal(signal.SIGTERM, lambda *_: (helpers.put(f"signalled-{rank}"), os._exit(0)))
    agreement = Agreement(rank, 4)
    trainshed.barrier()
    agreement.announce()
    trainshed.barrier()
    for step in itertools.count(1):
        time.sleep(0.001 * (1 + rank))
        if step == 20 and os.environ["ENDS"]:
            helpers.put(f"training-{rank}")
            helpers.get("end")
            agreement.close()
            helpers.get("never")
        if agreement.is_last_step():
            helpers.put(f"saved-{rank}", step)
            trainshed.barrier()
            agreement.leave()
        if step == 30:
            helpers.put(f"training-{rank}")
"""


async def begin_a_drain(pods, ends):
    group = await pods.script(PROGRAM, 2, workers_per_pod=2, env={"ENDS": ends})
    group.order_run()
    for rank in range(4):
        await group.get(f"training-{rank}")
    order_drain(group)
    await group[0].operator.wait_for(lambda state: state.drain == "step")
    return group


async def test_all_ranks_save_the_same_step_and_get_no_signal(pods):
    group = await begin_a_drain(pods, ends="")
    await drained(group)
    assert len({await group.get(f"saved-{rank}") for rank in range(4)}) == 1
    assert not list(group.shared.glob("signalled-*"))


async def test_a_call_that_ends_first_leaves_the_drain_to_sigterm(pods):
    group = await begin_a_drain(pods, ends="1")
    group.put("end")
    await drained(group)
    assert len(list(group.shared.glob("signalled-*"))) == 4
    assert not list(group.shared.glob("saved-*"))


async def test_the_adapters_files_go_only_once_the_whole_job_has_succeeded(pods):
    source = """
        import helpers
        from trainshed.resuming.call import Call
        from trainshed.resuming.world import World
        call = Call(World(rank=0, size=1, leads_pod=True), "out", "model")
        call.choose(None, lambda _: None)
    """
    group = await pods.script(source)
    await group.succeed()
    assert list(group[0].root.rglob("call.json"))
    group[0].operator.order("exit", 1, succeeded=True)
    assert await group[0].exit_code() == 0
    assert not list(group[0].root.rglob(".trainshed-resume"))


async def test_a_drained_worker_is_not_waited_for_though_it_stands_in_a_save(pods):
    source = """
        import time, helpers, trainshed

        def save():
            trainshed.get_preemption_info() and trainshed.ipc.draining.end()

        while True:
            save()
            helpers.put("training")
            time.sleep(0.01)
    """
    group = await pods.script(source, python=agent_with(1000))
    group.order_run()
    await group.get("training")
    order_drain(group)
    await drained(group)
