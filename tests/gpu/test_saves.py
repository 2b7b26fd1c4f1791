"""State that is in the GPU's memory is saved, and training goes on from it bit for bit."""

import pytest

from tests.agent.workers.test_drains import NOTICE

STEPS = list(range(1, 13))

each_adapter = pytest.mark.parametrize("adapter", ["loop", "transformers", "lightning"])


@pytest.fixture
def train(start, tmp_path):
    def train(adapter, fault, count=1, **options):
        command, storage = ["python", f"with_{adapter}.py"], str(tmp_path / f"runs-{fault}")
        return start(count, command=command, storage_path=storage, env={"FAULT": fault}, **options)

    return train


async def assert_it_ends_alike(group, undisturbed):
    """Returns the steps that rank 0 began in each attempt."""
    await group.succeed(attempt=2)
    await undisturbed.succeed()
    assert await group.get("weights-0") == await undisturbed.get("weights-0")
    seen = [await group.get(f"seen-{attempt}-0") for attempt in (1, 2)]
    assert [each["devices"] for each in seen] == [["cuda"], ["cuda"]]
    return [each["steps"] for each in seen]


@each_adapter
async def test_a_drain_repeats_no_step(train, adapter):
    group = await train(adapter, "drain")
    group.order_run()
    await group.get("training")
    group[0].operator.order("drain", 1, notice=NOTICE)
    await group[0].operator.wait_for(lambda state: state.drain == "step")
    group.put("draining")
    state = await group[0].operator.wait_for(lambda state: state.drained)
    assert not state.steps.warnings
    before, after = await assert_it_ends_alike(group, await train(adapter, "none"))
    assert after
    assert before + after == STEPS


@each_adapter
async def test_a_survivor_saves_the_last_step(train, adapter):
    """Both ranks are on one GPU, and so take it for a MIG slice."""
    options = {"count": 2, "grant": "1 nvidia.com/mig-1g.5gb"}
    group = await train(adapter, "kill", **options)
    group.order_run()
    await group[1].operator.wait_for(lambda state: state.failure)
    group.order_stop()
    await group.ended()
    await group[0].logged("has saved step 4 after the failure")
    _, after = await assert_it_ends_alike(group, await train(adapter, "none", **options))
    assert after == STEPS[4:]


async def test_a_reported_checkpoint_comes_back_to_the_gpu(start, tmp_path):
    storage = str(tmp_path / "runs")
    group = await start(
        train_loop="functions:report_or_resume", framework="torch", storage_path=storage
    )
    [state] = await group.run()
    assert "on purpose" in state.failure.summary
    assert float(state.progress.metrics["sum"]) == 2**22
    await group.succeed(attempt=2)
    assert await group.get("resumed") == ["cuda", 2**22]
