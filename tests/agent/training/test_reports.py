"""`report` and `get_checkpoint` across real agents."""

import os
import pathlib
import signal
import subprocess
import sys

import pytest

from tests.agent import harness
from tests.agent.programs import kept, program


async def test_shards_merge_and_the_best_are_kept(start, run):
    source = """
        def main():
            for step, loss in enumerate([3, 1, 2, 4]):
                trainshed.report({"loss": loss + RANK}, shard(step), f"step-{step}-of-{RANK}")
            put(f"own-{RANK}", read(trainshed.get_checkpoint()))
            trainshed.report({"done": True})
            listed = trainshed.get_all_reported_checkpoints()
            put(f"all-{RANK}", [[each.metrics["loss"], each.status.value] for each in listed])
            return {"rank": RANK}
    """
    group = await start(
        source,
        workers_per_pod=2,
        num_to_keep=1,
        checkpoint_score_attribute="loss",
        checkpoint_score_order="min",
    )
    await group.succeed()
    assert kept(run) == ["step-3-of-0", "step-1-of-0"]
    assert await group.get("own-3") == {f"rank-{rank}": "3" for rank in range(4)}
    assert await group.get("all-3") == [[4, "COMMITTED"], [1, "COMMITTED"]]
    leader, other = await group.ended()
    progress = leader.progress
    assert (progress.reports, progress.metrics) == (5, {"done": "True"})
    assert (progress.run_path, progress.return_value) == (str(run), '{"rank": 0}')
    assert progress.checkpoint.path == str(run / "step-3-of-0")
    assert progress.best_checkpoint.metrics == {"loss": "1"}
    assert other.progress is None
    assert [times.rank for times in other.worker_times] == [2, 3]
    for times in leader.worker_times + other.worker_times:
        assert times.report_s > times.checkpoint_sync_s + times.checkpoint_transfer_s
        assert min(times.checkpoint_sync_s, times.checkpoint_transfer_s) > 0


async def test_a_checkpoint_is_committed_once_report_returns_on_any_rank(start, run):
    source = """
        import signal

        def main():
            if checkpoint := trainshed.get_checkpoint():
                put(f"resumed-{RANK}", read(checkpoint))
                return get("end")
            leader = trainshed.broadcast_from_rank_zero(os.getpid())
            trainshed.report({"step": 6})
            trainshed.report({"step": 7}, shard(7) if RANK == 0 else None, "seven")
            if RANK == 1:
                os.kill(leader, signal.SIGKILL)
            time.sleep(600)
    """
    group = await start(source)
    group.order_run()
    first = (await group[0].operator.ended()).progress
    assert first.checkpoint.path == str(run / "seven")
    assert (first.resumed_from, first.resumed_reports) == (None, 0)
    group.order_run(2)
    assert await group.get("resumed-1") == {"rank-0": "7"}
    state = await group[0].operator.wait_for(
        lambda s: s.attempt == 2 and s.progress and s.progress.checkpoint
    )
    assert (state.progress.reports, state.progress.metrics) == (2, {"step": "7"})
    assert state.progress.checkpoint.path == state.progress.resumed_from == str(run / "seven")
    assert state.progress.resumed_reports == 2


async def test_an_async_checkpoint_is_committed_without_another_report(start, run):
    source = """
        def main():
            if RANK == 1:
                local = shard(1)
                put("local", local.path)
                trainshed.report({}, local, None, Mode.ASYNC, checkpoint_upload_fn=held_upload)
            else:
                trainshed.report({"step": 1}, checkpoint_dir_name="one")
            trainshed.barrier()
            put(f"early-{RANK}", len(trainshed.get_all_reported_checkpoints(timeout_s=0)))
            get("end")
    """
    group = await start(source)
    group.order_run()
    assert [await group.get(f"early-{rank}") for rank in (0, 1)] == [0, 0]
    group.put("upload")
    state = await group[0].operator.wait_for(lambda s: s.progress and s.progress.checkpoint)
    assert state.progress.checkpoint.metrics == {"step": "1"}
    assert (run / "one" / "rank-1").exists()
    assert not os.path.exists(await group.get("local"))


@pytest.mark.parametrize("kind", ["function", "script"])
async def test_pending_uploads_finish_in_order_before_the_end(start, run, kind):
    source = """
        def main():
            for step in range(3):
                upload = held_upload if RANK == 1 else None
                trainshed.report({}, shard(step), f"s{step}", Mode.ASYNC, None, upload)
                trainshed.barrier()
            put(f"returning-{RANK}")

        if __name__ == "__main__":
            main()
    """
    group = await start(source, kind=kind)
    group.order_run()
    await group.get("returning-0")
    assert kept(run) == []
    group.put("upload")
    assert all(state.succeeded for state in await group.ended()), group.logs()
    assert kept(run) == ["s0", "s1", "s2"]
    assert sorted(os.listdir(run / "s2")) == ["rank-0", "rank-1"]


async def test_rank_0s_checkpoint_waits_for_an_earlier_upload_and_names_its_rank(start, run):
    source = """
        def main():
            trainshed.report({}, shard(1), "all", Mode.ASYNC, None, held_upload if RANK else None)
            trainshed.report({}, None if RANK else shard(2), "sync")
            trainshed.report({}, None if RANK else shard(3), "async", Mode.ASYNC)
    """
    group = await start(source, env={"TRAINSHED_COLLECTIVE_WARN_INTERVAL_S": "0.05"})
    group.order_run()
    await group[0].operator.wait_for(
        lambda s: (
            s.progress and s.progress.reports == 2 and "for rank 1" in (s.progress.warning or "")
        )
    )
    assert kept(run) == []
    group.put("upload")
    assert all(state.succeeded for state in await group.ended()), group.logs()
    assert kept(run) == ["all", "sync", "async"]


async def test_a_failed_async_upload_fails_a_worker_that_does_not_report_again(start, run):
    source = """
        def broken(checkpoint, name):
            raise OSError("the bucket is on fire")

        def main():
            trainshed.report({}, shard(1), None, Mode.ASYNC, None, broken if RANK else None)
            time.sleep(600)
    """
    group = await start(source)
    group.order_run()
    failure = (await group[1].operator.ended()).failure
    assert (failure.rank, failure.summary) == (1, "raised OSError: the bucket is on fire")
    assert kept(run) == []


@pytest.mark.parametrize(("failing", "others"), [(1, "shard(1)"), (0, "None")])
async def test_a_program_may_go_on_after_a_failed_upload(start, run, failing, others):
    source = f"""
        def main():
            missing = trainshed.Checkpoint("/no/such/directory")
            try:
                trainshed.report({{}}, missing if RANK == {failing} else {others}, "bad")
            except Exception as error:
                put(f"error-{{RANK}}", f"{{type(error).__name__}}: {{error}}")
            trainshed.report({{}}, shard(2), "good")
    """
    group = await start(source)
    await group.succeed()
    assert (await group.get(f"error-{failing}")).startswith("FileNotFoundError")
    told = await group.get(f"error-{1 - failing}")
    assert f"rank {failing} could not upload its checkpoint" in told
    assert kept(run) == ["good"]
    assert not (run / "bad").exists()


async def test_no_upload_adopts_one_directory_of_the_run(start, run):
    source = """
        def main():
            root = trainshed.get_context().get_storage().experiment_fs_path
            for name in ("mine", f"mine-{RANK}"):
                checkpoint = trainshed.Checkpoint(shard(1).to_directory(f"{root}/{name}"))
                trainshed.report({}, checkpoint, checkpoint_upload_mode=Mode.NO_UPLOAD)
    """
    states = await (await start(source)).run()
    assert "different directories, ['mine-0', 'mine-1']" in states[0].failure.summary
    assert kept(run) == ["mine"]


async def test_validations_rank_checkpoints_and_survive_a_restart(start, run):
    source = """
        def validate(checkpoint, scale, verdict="fine"):
            get("validate")
            if verdict == "slow":
                time.sleep(600)
            if verdict == "collective":
                trainshed.barrier()
            return {"score": scale * int(read(checkpoint)["rank-0"])}

        def main():
            task = trainshed.ValidationTaskConfig
            trainshed.configure_validation(validate, task({"scale": 10}))
            if not trainshed.get_checkpoint():
                trainshed.report({}, shard(1), validation=task({"scale": 100}))
                listed = trainshed.get_all_reported_checkpoints(Consistency.COMMITTED)
                put(f"pending-{RANK}", listed[0].status.value)
                time.sleep(600)
            trainshed.report({}, shard(2), validation=task({"verdict": "slow"}, timeout_s=0.1))
            trainshed.report({}, shard(3), validation=task({"verdict": "collective"}))
            listed = trainshed.get_all_reported_checkpoints()
            put(f"all-{RANK}", [[each.status.value, each.metrics] for each in listed])
            trainshed.report({}, shard(40), validation=True)
    """
    group = await start(source, checkpoint_score_attribute="score")
    group.order_run()
    assert await group.get("pending-1") == "PENDING_VALIDATION"
    group.order_stop()
    await group.ended()
    group.put("validate")
    await group.succeed(2)
    assert await group.get("all-1") == [
        ["VALIDATION_TIMEOUT", {}],
        ["VALIDATION_FAILED", {}],
        ["VALIDATED", {"score": 100}],
    ]
    assert (await group.ended(2))[0].progress.best_checkpoint.metrics == {"score": "400"}


async def test_an_infinite_timeout_is_no_limit(start):
    source = """
        def main():
            forever = float("inf")
            trainshed.configure_validation(lambda checkpoint: {"score": 1})
            task = trainshed.ValidationTaskConfig(timeout_s=forever)
            trainshed.report({}, shard(1), checkpoint_upload_mode=Mode.ASYNC, validation=task)
            [listed] = trainshed.get_all_reported_checkpoints(timeout_s=forever)
            put("status", listed.status.value)
    """
    group = await start(source, 1)
    await group.succeed()
    assert await group.get("status") == "VALIDATED"


@pytest.mark.parametrize("command", [["python", "train.py"], ["sh", "-c", "python train.py; exit"]])
async def test_a_plain_script_reports_and_resumes(pods, run, command):
    source = """
        found = read(trainshed.get_checkpoint()) if RANK == 1 else None
        put(f"found-{RANK}", found)
        trainshed.report({"a": 1}, shard(1), "one")
        trainshed.report({"a": 2})
    """
    files = {"train.py": program(source)}
    group = await pods.start(2, files=files, command=command, storage_path=str(run.parent))
    await group.succeed()
    await group.succeed(2)
    assert await group.get("found-1") == {"rank-0": "1", "rank-1": "1"}
    progress = (await group.ended(2))[0].progress
    assert (progress.metrics, progress.checkpoint.path) == ({"a": "2"}, str(run / "one"))


async def test_one_rank_of_a_script_can_ask_for_its_checkpoint_alone(start):
    source = """
        if RANK == 1:
            put("asked", read(trainshed.get_checkpoint()))
        get("asked")
    """
    await (await start(source, kind="script")).succeed()


async def test_a_script_that_never_reports_leaves_storage_alone(pods, run):
    source = "import sys; assert 'trainshed.checkpoints' not in sys.modules"
    await (await pods.script(source, 2, storage_path=str(run.parent))).succeed()
    assert not run.parent.exists()


async def test_a_checkpoint_without_storage_is_a_permanent_error(start):
    source = """
        def main():
            trainshed.report({"fine": 1})
            trainshed.report({}, shard(1))
    """
    [state] = await (await start(source, 1, storage_path=None)).run()
    assert state.failure.permanent
    assert "runConfig.storagePath" in state.failure.summary
    assert state.progress.metrics == {"fine": "1"}


async def test_unwritable_storage_is_named_before_training(start):
    group = await start("def main(): put('trained')", 1, storage_path="/proc/runs")
    [state] = await group.run()
    assert (state.failure.reason, state.failure.permanent) == ("StorageUnwritable", True)
    assert not (group.shared / "trained").exists()


async def test_full_storage_is_named_before_training(start, tmp_path):
    (volume := tmp_path / "volume").mkdir()
    fill = 'mount -t tmpfs -o size=64k full "$0"; head -c 64k /dev/zero >"$0/junk"; exec "$@"'
    wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c", fill, volume]
    group = await start("def main(): put('trained')", 1, storage_path=str(volume), wrapper=wrapper)
    [state] = await group.run()
    assert (state.failure.reason, state.failure.permanent) == ("StorageFull", True)
    assert not (group.shared / "trained").exists()


async def test_a_slow_old_attempt_does_not_take_the_run_from_the_new_one(start, run):
    source = """
        def main():
            put("open")
            get("go")
            trainshed.report({}, shard(1), "new")
    """
    new, old = await start(source, 1), await start(source, 1)
    new.order_run(2)
    await new.get("open")
    [state] = await old.run(1)
    assert "A later attempt of this job" in state.failure.summary
    new.put("go")
    assert (await new.ended(2))[0].succeeded
    assert kept(run) == ["new"]


async def test_unequal_report_counts_name_who_is_missing(start):
    source = """
        def main():
            trainshed.report({})
            if RANK == 1:
                get("finish")
            else:
                trainshed.report({})
    """
    group = await start(source, env={"TRAINSHED_COLLECTIVE_WARN_INTERVAL_S": "0.05"})
    group.order_run()
    await group[0].operator.wait_for(
        lambda s: s.progress and s.progress.reports and "for rank 1" in (s.progress.warning or "")
    )
    group.put("finish")
    failure = (await group[0].operator.ended()).failure
    assert "report() cannot complete: rank 1 finished without calling it" in failure.summary
    assert not failure.collateral


async def test_progress_is_throttled_but_the_last_report_arrives(start):
    source = """
        def main():
            for step in range(2000):
                trainshed.report({"step": step})
            get("end")
    """
    group = await start(source, 1)
    group.order_run()
    await group[0].operator.wait_for(lambda s: s.progress and s.progress.reports == 2000)
    assert len(group[0].operator.states) < 50


async def test_a_terminated_rank_is_not_blamed_for_finishing_early(start):
    source = """
        import signal

        def main():
            told = []  # a handler that set an Event could deadlock with the wait for it
            signal.signal(signal.SIGTERM, lambda *_: told.append(True))
            put(f"ready-{RANK}")
            while not told:
                time.sleep(0.01)
            if RANK == 0:
                trainshed.report({})
    """
    group = await start(source)
    group.order_run()
    await group.get("ready-0"), await group.get("ready-1")
    group[1].process.send_signal(signal.SIGTERM)
    state = await group[0].operator.ended()
    assert (state.drained, state.failure) == (True, None)


def test_outside_a_job_it_is_one_local_worker(tmp_path):
    (tmp_path / "helpers.py").write_text(harness.HELPERS)
    source = """
        assert trainshed.get_checkpoint() is None
        trainshed.report({"a": 1}, shard(1), "one")
        assert read(trainshed.get_checkpoint()) == {"rank-0": "1"}
        assert [each.metrics for each in trainshed.get_all_reported_checkpoints()] == [{"a": 1}]
        trainshed.report({"a": 2}, shard(2), "two", Mode.ASYNC)
        assert not {"ray", "torch", "pyarrow"} & set(sys.modules)
    """
    done = subprocess.run(
        [sys.executable, "-c", program(source)],
        cwd=tmp_path,
        env={"SHARED": str(tmp_path), "TMPDIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert kept(pathlib.Path(done.stderr.split()[-1], "local")) == ["one", "two"]
