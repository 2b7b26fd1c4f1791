"""The hooks of `runConfig.callbacks`, in real workers."""

import pytest

HOOKS = """
import contextlib, os
import trainshed
from helpers import SHARED
from trainshed import callbacks

RANK = trainshed.get_context().get_world_rank()

def note(text):
    with open(SHARED / f"calls-{RANK}", "a") as file:
        print(text, file=file)

def around(name):
    @contextlib.contextmanager
    def hook(self):
        note(f"enter {name}")
        yield
        note(f"leave {name}")
    return hook

class Worker(callbacks.WorkerCallback):
    def after_init_train_context(self): note("init")
    def before_worker_shutdown(self): note("shutdown")

class Context:
    on_report = around("report")
    on_checkpoint_sync = around("sync")
    on_checkpoint_transfer = around("transfer")

class Report(callbacks.ReportCallback):
    def after_report(self, report, every):
        note(f"report {report.metrics}")

class User(callbacks.UserCallback):
    def after_report(self, run_context, metrics, checkpoint):
        note(f"user {run_context.name} {metrics} {checkpoint and os.listdir(checkpoint.path)}")
    def after_exception(self, run_context, worker_exceptions):
        note(f"exception {worker_exceptions}")

user = User()

OnRank0 = Worker if RANK else User

class Controller(Worker):
    def after_controller_start(self, context): pass

class Needy(Worker):
    def __init__(self, url): pass

class Empty:
    pass
"""


async def start(pods, source, names, count=2, **options):
    files = {"hooks.py": HOOKS, "train.py": source}
    callbacks = [f"hooks:{name}" for name in names]
    return await pods.start(
        count, files=files, train_loop="train:main", callbacks=callbacks, **options
    )


def calls(group, rank):
    return (group.shared / f"calls-{rank}").read_text().splitlines()


async def test_hooks_run_in_rays_order(pods, tmp_path):
    source = """
        import pathlib, trainshed
        from hooks import RANK

        def main():
            trainshed.report({"r": RANK})
            pathlib.Path("out").mkdir()
            pathlib.Path("out/w").touch()
            trainshed.report({"r": RANK}, trainshed.Checkpoint("out") if RANK else None)
    """
    names = ["Report", "Worker", "Context", "user"]
    group = await start(pods, source, names, storage_path=str(tmp_path / "runs"))
    await group.succeed()
    entering = ["enter report", "enter sync", "leave sync"]
    assert calls(group, 1) == [
        "init",
        *(*entering, "leave report"),
        *(*entering, "enter transfer", "leave transfer", "leave report"),
        "shutdown",
    ]
    every = "user job-uid [{'r': 0}, {'r': 1}]"
    assert calls(group, 0) == [
        "init",
        *(*entering, f"{every} None", "report {'r': 0}", "leave report"),
        *(*entering, f"{every} ['w']", "report {'r': 0}", "leave report"),
        "shutdown",
    ]


async def test_a_hook_on_rank_0_alone_hears_of_its_checkpoint(pods, tmp_path):
    source = """
        import pathlib, trainshed
        from hooks import RANK

        def main():
            pathlib.Path("out").mkdir()
            pathlib.Path("out/w").touch()
            trainshed.report({"r": RANK}, None if RANK else trainshed.Checkpoint("out"))
    """
    group = await start(pods, source, ["OnRank0"], storage_path=str(tmp_path / "runs"))
    await group.succeed()
    assert calls(group, 0) == ["user job-uid [{'r': 0}] ['w']"]


@pytest.mark.parametrize(
    ("fault", "seen"),
    [
        ("raise KeyError('batch')", "{1: KeyError('batch')}"),
        ("os.kill(os.getpid(), 9)", "{1: RuntimeError('rank 1 was killed by SIGKILL')}"),
    ],
)
async def test_rank_zero_hears_of_another_ranks_failure_once(pods, fault, seen):
    source = f"""
        import os, time, trainshed
        from hooks import RANK

        def main():
            trainshed.barrier()
            if RANK == 1:
                {fault}
            time.sleep(600)
    """
    group = await start(pods, source, ["Worker", "User"], count=1, workers_per_pod=2)
    [state] = await group.run()
    assert state.failure.rank == 1
    assert calls(group, 0) == ["init", f"exception {seen}", "shutdown"]


@pytest.mark.parametrize(
    ("name", "told"),
    [
        ("Controller", "after_controller_start is a controller or worker-group hook"),
        ("Needy", "name an instance, or a class that takes no arguments"),
        ("Empty", "it has none of the hooks"),
        ("Absent", "found no callback 'Absent'"),
    ],
)
async def test_a_callback_that_cannot_work_is_refused(pods, name, told):
    [state] = await (await start(pods, "def main(): pass", [name], count=1)).run()
    assert state.failure.permanent
    assert told in state.failure.summary
