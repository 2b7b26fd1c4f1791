"""An announced interruption ends on a checkpoint, or with SIGTERM on every rank."""

import os
import signal
import time

import pytest

from tests.agent import harness
from tests.agent.programs import kept, program
from trainshed.protocol import job
from trainshed.protocol.messages import Notice

NOTICE = Notice(deadline=2e9, ranks_by_node={"spot": [1]})

STEPS = """
def main():
    resumed = read(trainshed.get_checkpoint())
    put(f"resumed-{RANK}", resumed)
    for step in range(1, 10**9) if not resumed else ():
        time.sleep(0.005)
        put(f"step-{RANK}", step)
        checkpoint = shard(step) if step % 5 == 0 else None
        trainshed.report({}, checkpoint, checkpoint and f"step-{step}", Mode(os.environ["MODE"]))
        if checkpoint:
            put("training")
"""


def order_drain(group, notice=NOTICE, attempt=1):
    for agent in group.agents:
        agent.operator.order("drain", attempt, notice=notice)


async def drained(group):
    states = [await agent.operator.wait_for(lambda s: s.drained) for agent in group.agents]
    assert not any(state.succeeded or state.failure for state in states), group.logs()


@pytest.mark.parametrize(("count", "per_pod", "mode"), [(1, 1, "SYNC"), (2, 2, "ASYNC")])
async def test_a_drain_ends_in_the_next_checkpoint_and_no_step_is_lost(start, count, per_pod, mode):
    group = await start(STEPS, count, workers_per_pod=per_pod, env={"MODE": mode})
    group.order_run()
    await group.get("training")
    order_drain(group)
    await drained(group)
    ranks = range(count * per_pod)
    reached = {f"rank-{rank}": str(await group.get(f"step-{rank}")) for rank in ranks}
    await group.succeed(attempt=2)
    assert await group.get("resumed-0") == reached
    assert "Traceback" not in group.logs()


@pytest.mark.parametrize("leaving", [0, 1])
async def test_sigterm_on_one_pod_drains_all_with_no_operator(start, run, leaving):
    group = await start(STEPS, env={"MODE": "SYNC"})
    group.order_run()
    await group.get("training")
    for agent in group.agents:
        agent.operator.close()
    group[leaving].process.terminate()
    assert await group[leaving].exit_code() == 128 + signal.SIGTERM
    state = await (await group[1 - leaving].connect()).ended()
    assert state.drained
    assert not state.failure
    assert kept(run)[-1] == f"step-{await group.get('step-1')}"


@pytest.mark.parametrize("kind", ["function", "script"])
async def test_all_ranks_are_told_at_one_call_and_returning_is_no_success(start, kind):
    source = """
        def main():
            calls = 1
            while not (info := trainshed.get_preemption_info()):
                calls += 1
                put("training")
            put(f"told-{RANK}", [calls, info.deadline_ms, info.preempted_node_to_ranks])
            return "half-trained"

        if __name__ == "__main__":
            main()
    """
    group = await start(source, 3, kind, env={job.NODE_NAME_VARIABLE: "spot"})
    group.order_run(drain_timeout_s=1000)
    await group.get("training")
    before = time.time()
    group[1].process.terminate()
    await drained(group)
    told = [await group.get(f"told-{rank}") for rank in range(3)]
    assert told[0] == told[1] == told[2]
    assert before + 999 < told[0][1] / 1000 < time.time() + 1001
    assert told[0][2] == {"spot": [1]}
    assert not any(s.progress and s.progress.return_value for s in group[0].operator.states)


async def test_a_shell_does_not_go_on_after_a_program_that_was_told(pods):
    source = """
        import helpers, trainshed
        while not trainshed.get_preemption_info():
            helpers.put("training")
    """
    command = ["sh", "-c", "python train.py && touch $SHARED/published"]
    group = await pods.start(2, files={"train.py": source}, command=command)
    group.order_run()
    await group.get("training")
    order_drain(group)
    await drained(group)
    assert not (group.shared / "published").exists()


async def test_a_program_that_finishes_unaware_of_the_drain_has_succeeded(start):
    source = """
        def main():
            trainshed.report({}, shard(1))
            put("training")
            get("finish")
    """
    group = await start(source, 1)
    group.order_run()
    await group[0].operator.wait_for(lambda state: state.progress and state.progress.reports)
    order_drain(group)
    await group[0].logged("will stop at their next checkpoint")
    group.put("finish")
    state = await group[0].operator.ended()
    assert (state.succeeded, state.drained) == (True, False)


async def test_a_script_that_never_reports_gets_sigterm_on_every_rank(pods):
    source = """
        import os, signal, sys, helpers
        rank = os.environ["RANK"]
        def save(*_):
            helpers.get("go")
            helpers.put(f"saved-{rank}")
            sys.exit(0)
        signal.signal(signal.SIGTERM, save)
        helpers.put(f"ready-{rank}")
        helpers.get("never")
    """
    group = await pods.script(source, 2)
    group.order_run()
    await group.get("ready-0"), await group.get("ready-1")
    group[0].process.terminate()
    await group[1].logged("get SIGTERM")
    group[0].kill()  # the leader's grace period runs out, and the other rank still saves its work
    group.put("go")
    assert await group.get("saved-1")
    state = await group[1].operator.ended()
    assert (state.drained, state.succeeded, state.failure) == (True, False, None)


async def test_an_error_during_a_drain_is_still_a_failure(start):
    source = """
        def main():
            while not trainshed.get_preemption_info():
                put("training")
            raise OSError("the disk is full")
    """
    group = await start(source, 1)
    group.order_run()
    await group.get("training")
    order_drain(group)
    state = await group[0].operator.ended()
    assert (state.drained, state.failure.summary) == (False, "raised OSError: the disk is full")


async def test_a_drain_before_all_pods_have_joined_ends_at_once(start):
    group = await start(STEPS)
    group.order_run(only=[0])
    group[0].operator.order("drain", 1, notice=NOTICE)
    assert (await group[0].operator.ended()).drained


async def test_the_leader_says_that_it_has_lost_a_pod(start):
    group = await start("def main(): put(f'ready-{RANK}'); get('never')")
    group.order_run()
    await group.get("ready-0"), await group.get("ready-1")
    group[1].kill()
    failure = (await group[0].operator.ended()).failure
    assert (failure.collateral, failure.summary) == (True, "lost its connection to rank 1")


async def in_drain(group, kind):
    """As for a suspension: no pod is leaving."""
    order_drain(group, Notice(deadline=2e9))
    for agent in group.agents:
        await agent.operator.wait_for(lambda state: state.drain == kind)


def order_continue(group, generation):
    for agent in group.agents:
        agent.operator.order("continue", 1, generation=generation)


async def test_a_program_that_reports_only_metrics_gets_sigterm(start):
    source = """
        def main():
            trainshed.report({"loss": 1})
            put(f"ready-{RANK}")
            get("never")
    """
    group = await start(source)
    group.order_run()
    await group.get("ready-0"), await group.get("ready-1")
    await in_drain(group, "signal")
    await drained(group)


@pytest.mark.parametrize("command", [["python", "train.py"], ["sh", "-c", "python train.py; :"]])
async def test_a_handler_gets_sigterm_and_the_checkpoint_that_it_asks_for_ends_the_drain(
    pods, run, command
):
    """It is on rank 0 alone, and comes after the drain has begun."""
    source = """
        import signal

        def main():
            trainshed.get_checkpoint()
            trainshed.report({}, shard(1), "regular")
            put(f"ready-{RANK}")
            get("install")
            told = []
            if RANK == 0:
                signal.signal(signal.SIGTERM, lambda *_: told.append(True))
            while not trainshed.broadcast_from_rank_zero(bool(told)):
                time.sleep(0.01)
            get("save")
            trainshed.report({}, shard(2), "asked-for")
            put("went-on")

        if __name__ == "__main__":
            main()
    """
    files = {"train.py": program(source)}
    group = await pods.start(2, files=files, command=command, storage_path=str(run.parent))
    group.order_run()
    await group.get("ready-0"), await group.get("ready-1")
    await in_drain(group, "checkpoint")
    group.put("install")
    await group[0].operator.wait_for(lambda state: state.drain == "both")
    group.put("save")
    await drained(group)
    assert kept(run) == ["regular", "asked-for"]
    assert not (group.shared / "went-on").exists()


async def test_a_program_that_read_its_checkpoint_and_exits_on_sigterm_has_not_finished(start):
    source = """
        import signal

        def main():
            trainshed.get_checkpoint()
            signal.signal(signal.SIGTERM, lambda *_: (put("saved"), sys.exit(0)))
            put("ready")
            get("never")
    """
    group = await start(source, 1)
    group.order_run()
    await group.get("ready")
    await in_drain(group, "signal")
    await drained(group)
    assert await group.get("saved")


async def test_a_librarys_handler_does_not_cost_the_first_checkpoint(start, run, tmp_path):
    source = """
        def main():
            sys.path.append(os.environ["LIBRARIES"])
            import quitter
            trainshed.get_checkpoint()
            put("ready")
            get("save")
            trainshed.report({}, shard(1), "first")
    """
    libraries = tmp_path / "site-packages"
    libraries.mkdir()
    # Each look at the handler reads this attribute, so the test can wait for several.
    (libraries / "quitter.py").write_text(
        "import helpers, os, signal\n"
        "class Quit:\n"
        "    looks = 0\n"
        "    def __call__(self, *_): os._exit(0)\n"
        "    @property\n"
        "    def signal_handlers(self):\n"
        "        self.looks += (helpers.SHARED / 'draining').exists()\n"
        "        helpers.put(f'look-{self.looks}')\n"
        "        return [self]\n"
        "signal.signal(signal.SIGTERM, Quit())\n"
    )
    group = await start(source, 1, env={"LIBRARIES": str(libraries)})
    group.order_run()
    await group.get("ready")
    await in_drain(group, "checkpoint")
    group.put("draining")
    await group.get("look-4")
    group.put("save")
    await drained(group)
    assert kept(run) == ["first"]


async def test_a_drain_that_is_taken_back_passes_its_checkpoint_and_another_can_follow(start, run):
    source = """
        def main():
            trainshed.get_checkpoint()
            for name in ("passed", "last", "never"):
                put(f"before-{name}")
                while not trainshed.broadcast_from_rank_zero(os.path.exists(f"{SHARED}/{name}")):
                    trainshed.report({})
                trainshed.report({}, None if RANK else shard(name), name)

        SHARED = os.environ["SHARED"]
    """
    group = await start(source)
    group.order_run()
    await group[0].operator.wait_for(lambda state: state.progress and state.progress.reports)
    await in_drain(group, "checkpoint")
    order_continue(group, 3)
    for agent in group.agents:
        await agent.operator.wait_for(lambda state: (state.drain, state.continued) == (None, 3))
        agent.operator.states.clear()
    group.put("passed")
    await group.get("before-last")
    await in_drain(group, "checkpoint")
    group.put("last")
    await drained(group)
    assert kept(run) == ["passed", "last"]


async def test_a_drain_cannot_be_taken_back_once_its_checkpoint_has_begun(start, run):
    source = """
        def upload(*arguments):
            put("uploading")
            return held_upload(*arguments)

        def main():
            trainshed.report({}, shard(1), "regular")
            put("ready")
            get("save")
            trainshed.report({}, shard(2), "last", checkpoint_upload_fn=upload)
    """
    group = await start(source, 1)
    group.order_run()
    await group.get("ready")
    await in_drain(group, "checkpoint")
    group.put("save")
    await group.get("uploading")
    order_continue(group, 3)
    await group[0].connect()  # by its answer, the agent has read the order
    group.put("upload")
    await drained(group)
    assert not any(state.continued for state in group[0].operator.states)


async def test_a_program_that_ignores_sigterm_and_completes_has_succeeded(start):
    source = """
        import signal

        def main():
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            put("ready")
            get("finish")
    """
    group = await start(source, 1)
    group.order_run()
    await group.get("ready")
    await in_drain(group, "signal")
    group.put("finish")
    assert (await group[0].operator.ended()).succeeded


async def test_a_program_that_completes_in_a_terminating_pod_has_succeeded(start):
    group = await start(
        "def main(): trainshed.report({}, shard(1)); put('ready'); get('finish')", 1
    )
    group.order_run()
    await group.get("ready")
    group[0].process.terminate()
    await group[0].operator.wait_for(lambda state: state.drain == "checkpoint")
    group.put("finish")
    assert (await group[0].operator.wait_for(lambda state: state.succeeded)).wary


@pytest.mark.parametrize("handler", ["signal.SIG_DFL", "lambda *_: sys.exit(0)"])
async def test_a_host_that_signals_the_worker_first_neither_fails_nor_finishes_it(pods, handler):
    source = f"""
        import os, signal, sys, helpers
        signal.signal(signal.SIGTERM, {handler})
        helpers.put("pid", os.getpid())
        helpers.get("never")
    """
    group = await pods.script(source)
    group.order_run()
    os.kill(worker := await group.get("pid"), signal.SIGTERM)
    await harness.until(lambda: not harness.is_alive(worker))
    group[0].process.terminate()
    await group[0].exit_code()
    await group[0].operator.listening
    states = group[0].operator.states
    assert states[-1].phase == "terminating"
    assert not any(state.succeeded or state.phase == "ended" for state in states)
