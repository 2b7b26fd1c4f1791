"""The time that an agent gives to a rescue. The workers here only act one."""

PROGRAM = """
    import os, threading
    import helpers
    from trainshed.ipc import channel
    from trainshed.ipc.packets import Kind

    def rescue():
        channel.send(Kind.RESCUE, {"stage": "begun"})
        helpers.put("asked")
        helpers.get("release")
        channel.send(Kind.RESCUE, {"stage": "over", "outcome": "step 7 is saved"})

    channel.handlers[Kind.RESCUE] = lambda _: threading.Thread(target=rescue).start()
    channel.send(Kind.RESCUE, {"stage": "ready"})
    channel.collective("get_preemption_info", channel.Pattern.NOTICE)
    helpers.put("training")
    threading.Event().wait()
"""


async def training(pods, **assignment):
    group = await pods.script(PROGRAM)
    group.order_run(**assignment)
    await group.get("training")
    return group


async def test_a_stop_waits_for_it_and_says_so(pods):
    group = await training(pods)
    group.order_stop()
    await group[0].operator.wait_for(lambda state: state.rescuing)
    group.put("release")
    [state] = await group.ended()
    assert (state.rescuing, state.failure) == (False, None)
    await group[0].logged("step 7 is saved")


async def test_one_that_overruns_is_ended(pods):
    group = await training(pods, rescue_timeout_s=1)
    group.order_stop()
    await group.ended()
    await group[0].logged("the last step is not saved within rescueTimeoutS (1)")


async def test_an_abort_asks_for_none(pods):
    group = await training(pods)
    group[0].operator.order("exit", 1)
    await group[0].exit_code()
    assert not (group.shared / "asked").exists()
