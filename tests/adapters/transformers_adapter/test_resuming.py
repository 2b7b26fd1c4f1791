"""Programs that interrupt and resume themselves many times in one process."""

import pytest

from tests.agent import harness


@pytest.fixture(autouse=True)
def _long_programs(monkeypatch):
    monkeypatch.setattr(harness, "TIMEOUT_S", 280)


async def assert_no_check_fails(group):
    await group.succeed()
    failures = await group.get("failures-0")
    assert failures
    assert not any(failures.values()), "\n".join(f"{k}: {v}" for k, v in failures.items() if v)


async def test_one_worker_ends_bit_for_bit(start, release):
    await assert_no_check_fails(await start("python", "exactness.py", libraries=release))


async def test_three_workers_whose_sums_depend_on_their_order(start, release):
    names = ["accumulation", "early-stopping", "stream", "stages"]
    group = await start("python", "exactness.py", *names, workers_per_pod=3, libraries=release)
    await assert_no_check_fails(group)


async def test_saves_choices_and_warnings(start, release):
    await assert_no_check_fails(await start("python", "behaviour.py", libraries=release))


async def test_trl_peft_datasets_and_optuna(start):
    await assert_no_check_fails(await start("python", "libraries.py", libraries="trl"))
