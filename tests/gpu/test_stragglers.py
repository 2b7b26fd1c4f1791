"""A rank's own time and its waits are those of its GPU, of which the host sees nothing."""

import pytest


async def test_a_step_is_divided_on_the_gpus_timeline_without_a_wait_for_it(start):
    group = await start(2, command=["python", "paced.py"])
    states = await group.run()
    assert all(state.succeeded for state in states), group.logs()
    assert not states[0].steps.warnings
    pace = await group.get("pace")
    assert pace["role"]
    assert pace["work"] > 0
    assert pace["host_s"] < pace["own_s"]
    assert pace["own_s"] == pytest.approx(pace["step_s"] / 3, rel=0.25)
    assert pace["wait_s"] == pytest.approx(pace["step_s"] * 2 / 3, rel=0.25)
