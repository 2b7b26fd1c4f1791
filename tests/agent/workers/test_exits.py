"""Ranks that end at different times, under a shell, or after an error that they caught."""

import pytest

from tests.agent.programs import kept, program


@pytest.fixture
def shell(pods, run):
    def shell(command, **sources):
        files = {f"{name}.py": program(source) for name, source in sources.items()}
        return pods.start(
            2, files=files, command=["sh", "-c", command], storage_path=str(run.parent)
        )

    return shell


async def test_under_a_shell_an_exit_code_is_not_taken_for_finishing(shell):
    source = """
        trainshed.report({})
        sys.exit(3) if RANK == 1 else get("never")
    """
    group = await shell("python train.py", train=source)
    group.order_run()
    assert (await group[1].operator.ended()).failure.summary == "exited with code 3"


async def test_a_second_program_sees_the_first_ones_checkpoint_on_every_rank(shell):
    train = """
        import atexit
        if RANK == 0:
            atexit.register(get, "release")
        trainshed.report({}, shard(7))
    """
    evaluate = "put(f'saw-{RANK}', read(trainshed.get_checkpoint()))"
    group = await shell("python train.py && python evaluate.py", train=train, evaluate=evaluate)
    group.order_run()
    await group[0].operator.wait_for(
        lambda state: state.progress and "rank 1 must wait" in (state.progress.warning or "")
    )
    group.put("release")
    assert await group.get("saw-0") == await group.get("saw-1") == {"rank-0": "7", "rank-1": "7"}


async def test_the_last_upload_of_a_program_on_standard_input_may_use_a_thread_pool(shell, run):
    source = """
        import concurrent.futures

        def upload(checkpoint, name):
            while not threading._SHUTTING_DOWN:
                time.sleep(0.01)
            with concurrent.futures.ThreadPoolExecutor() as pool:
                return pool.submit(held_upload, checkpoint, name).result()

        put("upload")
        trainshed.report({}, shard(1), "last", Mode.ASYNC, checkpoint_upload_fn=upload)
    """
    await (await shell("python - < train.py", train=source)).succeed()
    assert kept(run) == ["last"]


async def test_a_thread_left_behind_does_not_keep_a_function_alive(start):
    group = await start("def main(): threading.Thread(target=get, args=['x'], name='left').start()")
    await group.succeed()
    assert "not waiting for left" in group[0].log()


async def test_a_rank_that_keeps_the_end_waiting_is_named(start):
    group = await start(
        "def main(): RANK or get('finish')",
        storage_path=None,
        env={"TRAINSHED_COLLECTIVE_WARN_INTERVAL_S": "0.05"},
    )
    group.order_run()
    await group[0].logged("rank 1 finished, and the end has waited 0 s for rank 0")
    group.put("finish")
    assert all(state.succeeded for state in await group.ended())


@pytest.mark.parametrize("failing", ["begin", "upload"])
async def test_a_program_can_go_on_after_a_checkpoint_that_failed(start, run, failing):
    source = """
        from unittest import mock
        from trainshed import checkpoints
        from trainshed.checkpoints.commit.run import Run

        def main():
            trainshed.report({}, shard(1), "good")
            failing = os.environ["FAILING"]
            owner, rank = (Run, 0) if failing == "begin" else (checkpoints.Storage, 1)
            outage = OSError("outage") if RANK == rank else getattr(owner, failing)
            with mock.patch.object(owner, failing, autospec=True, side_effect=outage):
                try:
                    trainshed.report({}, shard(2), "bad")
                except Exception as error:
                    put(f"saw-{RANK}", ["outage" in str(error), read(trainshed.get_checkpoint())])
            trainshed.report({}, shard(3), "later")
    """
    group = await start(source, env={"FAILING": failing})
    await group.succeed()
    for rank in range(2):
        assert await group.get(f"saw-{rank}") == [True, {"rank-0": "1", "rank-1": "1"}]
    assert kept(run) == ["good", "later"]


async def test_a_checkpoint_with_no_storage_ends_the_job_even_if_the_error_is_caught(start):
    source = """
        def main():
            try:
                trainshed.report({}, shard(1))
            except Exception:
                get("never")
    """
    [state] = await (await start(source, 1, storage_path=None)).run()
    assert (state.failure.reason, state.failure.permanent) == ("StorageNotConfigured", True)


@pytest.mark.parametrize("command", [["python", "train.py"], ["sh", "-c", "python train.py; exit"]])
async def test_a_script_that_cannot_open_its_run_ends_the_job_even_if_it_goes_on(pods, command):
    source = """
        try:
            trainshed.report({}, shard(1))
        except Exception:
            get("never")
    """
    files = {"train.py": program(source)}
    group = await pods.start(files=files, command=command, storage_path="/proc/runs")
    [state] = await group.run()
    assert (state.failure.reason, state.failure.permanent) == ("StorageUnwritable", True)


async def test_a_report_from_a_signal_handler_inside_another_is_refused(start):
    source = """
        import signal
        from trainshed.ipc import channel

        def interrupt():
            while not channel.current_call:
                time.sleep(0.01)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

        def main():
            if RANK == 1:
                get("never")
            signal.signal(signal.SIGUSR1, lambda *_: trainshed.report({}))
            threading.Thread(target=interrupt).start()
            trainshed.report({})
    """
    group = await start(source)
    group.order_run()
    assert "called by a signal handler" in (await group[0].operator.ended()).failure.summary
