"""`report` as a barrier: who is late, who is blamed, and checkpoints that rank 0 alone has."""

import os
import signal

import pytest

from tests.agent.programs import kept
from trainshed.agent.collective.server import REMINDER_VARIABLE


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
async def test_the_last_of_many_plain_reports_is_the_progress(start, host):
    source = """
        def main():
            for step in range(100):
                trainshed.report({"step": step})
    """
    leader, other = await (await start(source, host=host, workers_per_pod=2)).run()
    assert (leader.succeeded, other.succeeded) == (True, True)
    assert leader.progress.metrics == {"step": "99"}


async def test_it_is_a_barrier_whoever_is_late_or_has_files(start, run):
    source = """
        import random

        def main():
            chance = random.Random(1)
            for step in range(300):
                late, saving, delay_s = chance.randrange(8), chance.randrange(60), chance.random()
                saving = 0 if saving > 45 else saving
                time.sleep(delay_s / 50 if late == RANK else 0)
                put(f"step-{RANK}", step)
                trainshed.report({}, shard(step) if saving == RANK else None, f"step-{step}")
                assert min(get(f"step-{rank}") for rank in range(4)) >= step
                if saving < 4 and RANK == 0:
                    saved = trainshed.get_all_reported_checkpoints()[-1].checkpoint
                    assert read(saved) == {f"rank-{saving}": str(step)}
    """
    await (await start(source, workers_per_pod=2)).succeed()
    assert len(kept(run)) > 10


@pytest.mark.parametrize("late", [0, 1])
async def test_a_late_rank_is_named(start, late):
    source = f"""
        def main():
            if RANK == {late}:
                get("named")
            trainshed.report({{}})
    """
    group = await start(source, env={REMINDER_VARIABLE: "1"})
    group.order_run()
    await group[0].logged(f"report() has waited 2 s for rank {late}")
    group.put("named")
    assert all(state.succeeded for state in await group.ended())


@pytest.mark.parametrize("odd", [0, 1])
@pytest.mark.parametrize(
    ("instead", "words"),
    [
        ("return", "rank {odd} finished without calling it"),
        ("os._exit(0)", "rank {odd} finished without calling it"),
        ("trainshed.barrier()", "rank {odd} called barrier()"),
    ],
)
async def test_a_rank_that_does_something_else_is_named(start, odd, instead, words):
    source = f"""
        def main():
            if RANK == {odd}:
                {instead}
            try:
                trainshed.report({{}})
            finally:
                trainshed.report({{}})
    """
    failures = [state.failure for state in await (await start(source)).run()]
    blamed = [each.summary for each in failures if each and not each.collateral]
    assert any(words.format(odd=odd) in summary for summary in blamed), failures


@pytest.mark.parametrize("victim", [0, 1])
async def test_only_a_killed_rank_is_blamed(start, victim):
    source = """
        def main():
            put(f"pid-{RANK}", os.getpid())
            while True:
                trainshed.report({})
    """
    group = await start(source)
    group.order_run()
    pids = [await group.get(f"pid-{rank}") for rank in (0, 1)]
    os.kill(pids[victim], signal.SIGKILL)
    failures = [state.failure for state in await group.ended()]
    assert [each.rank for each in failures if not each.collateral] == [victim]


async def test_rank_0s_checkpoints_hold_all_ranks_until_committed(start, run):
    source = f"""
        def main():
            for step in range(1, 11):
                trainshed.report({{}}, shard(step) if RANK == 0 else None, f"step-{{step}}")
                with open({str(run / "checkpoint_manager_snapshot.json")!r}) as file:
                    latest = json.load(file)["latest_checkpoint_result"]
                assert latest["checkpoint_dir_name"] == f"step-{{step}}"
    """
    await (await start(source, workers_per_pod=2)).succeed()
    assert (run / "step-10" / "rank-0").read_text() == "10"


@pytest.mark.parametrize(
    "failing", ["commit.run.Run.begin", "Storage.upload", "commit.run.Run.commit"]
)
async def test_rank_0s_error_reaches_the_others_and_all_go_on(start, run, failing):
    source = f"""
        from unittest import mock

        def main():
            trainshed.report({{}}, shard(1) if RANK == 0 else None, "before")
            try:
                with mock.patch("trainshed.checkpoints.{failing}", side_effect=OSError("no disk")):
                    trainshed.report({{}}, shard(2) if RANK == 0 else None, "bad")
            except Exception as error:
                put(f"error-{{RANK}}", str(error))
            trainshed.report({{}}, shard(3) if RANK == 0 else None, "after")
    """
    group = await start(source)
    await group.succeed()
    assert await group.get("error-0") == "no disk"
    assert "no disk" in await group.get("error-1")
    assert kept(run) == ["before", "after"]


async def test_a_slow_upload_of_rank_0s_is_named(start):
    source = """
        def main():
            trainshed.report({}, None if RANK else shard(1), checkpoint_upload_fn=held_upload)
    """
    group = await start(source, env={REMINDER_VARIABLE: "1"})
    group.order_run()
    await group[0].logged("report() has waited 2 s for rank 0")
    group.put("upload")
    assert all(state.succeeded for state in await group.ended())


@pytest.mark.parametrize("leaving", [0, 1])
async def test_a_drain_ends_on_the_next_checkpoint(start, run, leaving):
    source = """
        def main():
            for name in ("before", "last", "never"):
                trainshed.report({}, None if RANK else shard(name), name)
                put(f"{name}-{RANK}")
                get("draining")
    """
    group = await start(source)
    group.order_run()
    await group.get("before-0")
    group[leaving].process.terminate()
    await group[0].logged("the workers will stop at their next checkpoint")
    group.put("draining")
    assert (await group[1 - leaving].operator.ended()).drained
    assert kept(run) == ["before", "last"]


async def test_rank_0_uploads_only_once_all_have_written_into_its_directory(start, run):
    source = """
        def main():
            for step in range(3):
                common = pathlib.Path(os.environ["SHARED"], f"step-{step}")
                common.mkdir(exist_ok=True)
                time.sleep(0.1 * RANK)
                (common / f"rank-{RANK}").touch()
                checkpoint = None if RANK else trainshed.Checkpoint.from_directory(common)
                trainshed.report({}, checkpoint, f"step-{step}")
    """
    await (await start(source)).succeed()
    assert [sorted(os.listdir(run / name)) for name in kept(run)] == [["rank-0", "rank-1"]] * 3


async def test_the_next_report_does_not_end_one_that_rank_0_left_halfway(start):
    source = """
        import contextlib
        from trainshed.training.commit import committer

        def interrupted(*_):
            raise TimeoutError

        def main():
            committer.Committer.wait = interrupted
            with contextlib.suppress(TimeoutError):
                trainshed.report({}, None if RANK else shard(1))
            assert RANK == 0, "the report returned"
            trainshed.report({})
    """
    states = await (await start(source)).run()
    assert "all ranks must make the same calls" in states[1].failure.summary


@pytest.mark.parametrize("mode", ["ASYNC", "NO_UPLOAD"])
async def test_rank_0s_checkpoints_in_the_other_modes(start, run, mode):
    source = f"""
        def main():
            for name in "abc":
                checkpoint = None if RANK else shard(name)
                if checkpoint and {mode == "NO_UPLOAD"}:
                    in_run = checkpoint.to_directory(os.path.join({str(run)!r}, name))
                    checkpoint = trainshed.Checkpoint(in_run)
                trainshed.report({{}}, checkpoint, name, Mode.{mode})
                assert len(trainshed.get_all_reported_checkpoints()) == "abc".index(name) + 1
                trainshed.report({{}})
    """
    await (await start(source)).succeed()
    assert [(run / name / "rank-0").read_text() for name in kept(run)] == list("abc")
