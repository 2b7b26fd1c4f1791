"""A checkpoint that a killed attempt had not stored is committed by a later one."""

import os

import pytest

from tests.agent.workers.test_drains import drained, order_drain

# Of both checkpoints only the sizes are on record when the workers die.
UNSUMMED = """
from trainshed.checkpoints.nearest import sums

def report_and_die():
    sums.of_file = lambda path: get("never")
    for step in (1, 2):
        trainshed.report({}, save(step), f"step-{step}", Mode.ASYNC)
    die()
"""

READING_HOOKS = """
import contextlib, pickle

class Reading:
    @contextlib.contextmanager
    def on_checkpoint_transfer(self):
        if ATTEMPT > 1:
            put("transferring", trainshed.get_checkpoint().path)
        yield

    def after_report(self, run_context, metrics, checkpoint):
        put("reported", pickle.loads(pickle.dumps(trainshed.get_checkpoint())).path)
"""


async def test_a_recovered_checkpoint_on_a_mount_outlasts_the_block_and_hooks_get_its_path(
    job, tmp_path
):
    source = """
def main():
    if ATTEMPT == 1:
        report_and_die()
    with trainshed.get_checkpoint().as_directory() as directory:
        pass
    get("transferring")
    put("upload-2")
    assert step_in(trainshed.get_checkpoint().path) == step_in(directory) == 2
    put("staged", directory)
"""
    job = await job(
        UNSUMMED + READING_HOOKS + source,
        path=str(tmp_path / "runs"),
        workers_per_pod=1,
        callbacks=["train:Reading"],
    )
    await job.fail(1)
    await job.group.succeed(2)
    path = f"{job.storage.path}/step-2"
    assert await job.group.get("transferring") == await job.group.get("reported") == path
    assert not os.path.exists(await job.group.get("staged"))


@pytest.mark.parametrize("kind", ["function", "script"])
async def test_a_second_recovery_is_committed_before_the_program_goes_on(job, tmp_path, kind):
    source = """
def main():
    if ATTEMPT == 1:
        report_and_die()
    with trainshed.get_checkpoint().as_directory() as directory:
        put(f"directory-{ATTEMPT}-{RANK}", directory)
    if ATTEMPT == 2:
        die()

if __name__ == "__main__":
    main()
"""
    job = await job(
        UNSUMMED + READING_HOOKS + source,
        path=str(tmp_path / "runs"),
        kind=kind,
        callbacks=["train:Reading"],
    )
    await job.fail(1)
    await job.fail(2)
    job.let("upload-3")
    await job.group.succeed(3)
    for rank in (0, 1):
        assert await job.group.get(f"directory-3-{rank}") == f"{job.storage.path}/step-2"


async def test_a_recovered_file_that_then_changes_is_never_committed(job, tmp_path):
    source = """
def main():
    if ATTEMPT == 1:
        report_and_die()
    if ATTEMPT == 3:
        return load(trainshed.get_checkpoint())
    with trainshed.get_checkpoint().as_directory() as directory:
        with open(f"{directory}/deep/weights-0", "r+b") as file:
            file.write(b"edited")
    put("upload-2")
    get("never")
"""
    job = await job(UNSUMMED + source, path=str(tmp_path / "runs"), workers_per_pod=1)
    await job.fail(1)
    [state] = await job.group.run(2)
    assert "deep/weights-0 has changed" in state.failure.detail
    job.let("upload-3")
    await job.group.succeed(3)
    assert await job.resumed(3) == 1
    assert [entry.name for entry in job.entries()] == ["step-1"]


async def test_files_that_are_still_the_programs_own_are_not_recovered(job, tmp_path):
    source = """
def main():
    if ATTEMPT == 1:
        Storage.delete_source = lambda *_, **__: os.kill(os.getpid(), 9)
        trainshed.report({}, save(1), "one", Mode.ASYNC)
    assert trainshed.get_checkpoint() is None
"""
    job = await job(source, path=str(tmp_path / "runs"), workers_per_pod=1)
    await job.fail(1)
    assert job.holds()
    await job.group.succeed(2)


@pytest.mark.parametrize("end", ["trainshed.report({}, save(2), 'two')", "steps.leave()"])
async def test_a_drain_is_not_complete_before_a_recovered_checkpoint_is_stored(job, tmp_path, end):
    source = f"""
from trainshed.ipc import draining, stop_step

def main():
    if not trainshed.get_checkpoint():
        trainshed.report({{}}, save(1), "one", Mode.ASYNC)
        die()
    steps = stop_step.Agreement(RANK, 2)
    if {"steps" in end}:
        steps.announce()
    load(trainshed.get_checkpoint())
    while not draining.is_under_way():
        time.sleep(0.01)
    put(f"ending-{{RANK}}")
    {end}
"""
    job = await job(source, path=str(tmp_path / "runs"))
    await job.fail(1)
    await job.bytes_to_resume(2, step=1)
    order_drain(job.group, attempt=2)
    await job.group.get("ending-0")
    assert not job.group[0].operator.states[-1].drained
    job.let("upload-2")
    await drained(job.group)
    assert job.entries()[0].name == "one"
