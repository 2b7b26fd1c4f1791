"""What a program has reported reaches its agent, however the program goes on or ends."""

import pytest

from tests.agent.programs import program


@pytest.mark.parametrize("ending", ["os._exit(0)", "os.kill(os.getpid(), 9)"])
async def test_a_lone_report_outlives_a_sudden_end(start, ending):
    source = f"""
        def main():
            trainshed.report({{"loss": 1}})
            {ending}
    """
    [state] = await (await start(source, 1)).run()
    assert state.progress.reports == 1
    assert "loss" in state.progress.metrics


@pytest.mark.parametrize("ending", ["os._exit(0)", "os.execv('/bin/true', ['true'])"])
async def test_the_last_of_many_reports_outlives_a_sudden_end_under_a_shell(pods, run, ending):
    source = f"""
        for step in range(5):
            trainshed.report({{"step": step}})
        {ending}
    """
    group = await pods.start(
        files={"train.py": program(source)},
        command=["sh", "-c", "python train.py || exit"],
        storage_path=str(run.parent),
    )
    [state] = await group.run()
    assert state.progress.reports == 5


async def test_probes_are_answered_while_progress_is_being_sent_and_when_they_fail(start):
    source = """
        import threading
        from trainshed.ipc import control, prober
        from trainshed.training import worker_session

        def main():
            progress, probes = worker_session.current()._progress, threading.Semaphore(0)
            with progress._sending:
                progress.update(reports=1)
                prober.Prober.take = lambda *_, **__: 1 / 0
                control.on_probe.append(lambda _: probes.release())
                for _ in range(3):
                    probes.acquire()
    """
    await (await start(source, 1)).succeed()
