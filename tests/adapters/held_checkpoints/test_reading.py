"""A restart reads a reported checkpoint from its pods, if they hold it whole."""

import json
import shutil

import pytest

from tests.adapters.held_checkpoints.job import MIB
from tests.agent import harness
from trainshed.protocol.job import DISK_LIMIT_VARIABLE


def flip(path):
    data = path.read_bytes()
    path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))


SYNCHRONOUS = """
def main():
    put(f"upload-{ATTEMPT}")
    if checkpoint := trainshed.get_checkpoint():
        load(checkpoint)
    else:
        for step in (1, 2):
            trainshed.report({}, saved := save(step), f"step-{step}")
            with open(f"{saved.path}/deep/weights-{RANK}", "r+b") as file:
                file.write(b"the program's own again")
    die()
"""


async def test_a_restart_reads_storage_only_for_what_is_not_held_whole(job):
    job = await job(SYNCHRONOUS)
    job.group.order_run()
    await harness.until(lambda: [hold.name[-1] for hold in job.holds()] == ["1"], job.group.logs)
    await job.fail(1)
    assert await job.bytes_to_resume(2, step=2) < MIB
    await job.fail(2)

    flip(job.holds()[0] / "1/deep/weights-1")
    (job.holds()[0] / "0/step-0").write_text("1")  # of the checkpoint before
    assert 4 * 5 * MIB < await job.bytes_to_resume(3, step=2) < 5 * 5 * MIB
    await job.fail(3)

    job.storage.files.write(f"{job.storage.path}/step-2/deep/weights-1", bytes(5 * MIB))
    [state] = await job.group.run(4)
    assert "step-2/deep/weights-1 does not have the checksum" in state.failure.detail


async def test_nothing_is_held_that_could_get_the_pod_evicted(job):
    job = await job(SYNCHRONOUS, env={DISK_LIMIT_VARIABLE: str(30 * MIB)})
    await job.fail(1)
    assert not job.holds()
    assert await job.bytes_to_resume(2, step=2) > 10 * MIB


ASYNCHRONOUS = """
def main():
    trainshed.configure_validation(lambda _, bonus: {"bonus": bonus})
    if checkpoint := trainshed.get_checkpoint():
        load(checkpoint)
        if os.environ.get("LAST") in (None, str(ATTEMPT)):
            return put(f"path-{RANK}", checkpoint.path)
    else:
        for step in (1, 2, 3):
            task = trainshed.ValidationTaskConfig({"bonus": step})
            metrics = {"step": step}
            trainshed.report(metrics, save(step), f"step-{step}", Mode.ASYNC, validation=task)
    die()
"""


@pytest.mark.parametrize("last", [2, 3])
@pytest.mark.parametrize("is_mounted", [False, True])
async def test_what_killed_attempts_had_not_stored_is_resumed_from_and_then_committed(
    job, tmp_path, is_mounted, last
):
    path = str(tmp_path / "runs") if is_mounted else None
    job = await job(ASYNCHRONOUS, path=path, num_to_keep=2, env={"LAST": str(last)})
    await job.fail(1)
    assert await job.bytes_to_resume(2, step=3) < MIB
    if last == 3:
        await job.fail(2)
        job.group.order_run(3)
    state = await job.group[0].operator.wait_for(lambda s: s.attempt == last and s.progress)
    assert (state.progress.checkpoint, state.progress.resumed_reports) == (None, 3)
    assert not job.entries()
    assert not list(job.group.shared.glob("path-*"))

    job.let(f"upload-{last}")
    await job.succeeded(last)
    assert await job.resumed(last) == 3
    assert [(e.name, e.report_index, e.metrics, e.status) for e in job.entries()] == [
        (f"step-{step}", step - 1, {"step": step, "bonus": step}, "VALIDATED") for step in (2, 3)
    ]
    stored = job.storage.checkpoint(job.entries()[-1].directory)
    assert await job.group.get("path-1") == stored.path
    assert {name: size for name, size in job.storage.files.walk(stored.path).items() if size} == {
        f"{name}-{rank}": size
        for name, size in [("step", 1), ("deep/weights", 5 * MIB)]
        for rank in (0, 1)
    }
    assert not job.holds()


async def test_each_pod_resumes_from_the_files_of_all(job):
    job = await job(ASYNCHRONOUS, count=2, env={"LAST": "never"})
    await job.fail(1)
    assert await job.bytes_to_resume(2, step=3) < MIB
    await job.fail(2)

    job.let("upload-3")
    job.group.order_run(3)
    for pod in (0, 1):
        await harness.until(
            lambda pod=pod: [hold.name[-1] for hold in job.holds(pod)] == ["2"], job.group.logs
        )
    await job.fail(3)
    assert [entry.name for entry in job.entries()] == ["step-1", "step-2", "step-3"]
    assert await job.bytes_to_resume(4, step=3) < MIB


@pytest.mark.parametrize(
    "damage",
    [
        lambda hold: (hold / "1/deep/weights-1").unlink(),
        lambda hold: (hold / "1/deep/weights-1").write_text("short"),
        lambda hold: flip(hold / "0/deep/weights-0"),
        lambda hold: (hold / "1.json").write_text('{"vers'),
        lambda hold: (hold / "report-1.json").unlink(),
    ],
    ids=["missing", "short", "flipped", "manifest", "unreported"],
)
async def test_a_checkpoint_that_is_not_whole_is_never_resumed_from(job, tmp_path, damage):
    job = await job(ASYNCHRONOUS, path=str(tmp_path / "runs"))

    def are_summed():
        manifests = [path for hold in job.holds() for path in hold.glob("?.json")]
        sums = [s for path in manifests for s in json.loads(path.read_text())["files"].values()]
        return len(manifests) == 6 and all(crc is not None for _, crc in sums)

    job.group.order_run()
    await harness.until(are_summed, job.group.logs)
    await job.fail(1)
    damage(job.holds()[-1])
    job.let("upload-2")
    await job.group.succeed(2)
    assert await job.resumed(2) == 2
    assert [entry.name for entry in job.entries()] == ["step-1", "step-2"]


async def test_a_checkpoint_that_an_attempt_went_on_without_does_not_come_back(job, tmp_path):
    job = await job(ASYNCHRONOUS, path=str(tmp_path / "runs"), env={"LAST": "3"})
    await job.fail(1)
    away = job.holds()[-1]
    shutil.move(away, tmp_path / "away")
    await job.fail(2)
    shutil.move(tmp_path / "away", away)
    job.let("upload-3")
    await job.group.succeed(3)
    assert (await job.resumed(2), await job.resumed(3)) == (2, 2)


async def test_an_asynchronous_report_waits_for_no_storage_or_copy_yet_outlives_a_kill(
    job, tmp_path
):
    source = """
import shutil

copy = shutil.copy2

def copy_when_let(source, target):
    if ATTEMPT == 1 and os.path.getsize(source) > 100:
        get("never")
    return copy(source, target)

shutil.copy2 = copy_when_let

def main():
    if checkpoint := trainshed.get_checkpoint():
        assert not list(pathlib.Path(tempfile.gettempdir()).glob("trainshed-up*"))
        return load(checkpoint)
    put("opened")
    get("cut")
    trainshed.report({}, saved := save(1), "one", Mode.ASYNC)
    put("left", os.listdir(saved.path))
    die()
"""
    (temporary := tmp_path / "tmp").mkdir()  # on another mount than the hold, as in a pod
    mount = 'mount -t tmpfs tmpfs "$0" && exec "$@"'
    wrapper = ["unshare", "--mount", "--map-root-user", "sh", "-c", mount, str(temporary)]
    job = await job(source, workers_per_pod=1, wrapper=wrapper, env={"TMPDIR": str(temporary)})
    job.group.order_run()
    await job.group.get("opened")
    job.link.cut()
    job.let("cut")
    assert await job.group.get("left") == []
    await job.fail(1)
    job.link.mend()
    job.let("upload-2")
    await job.group.succeed(2)
    assert await job.resumed(2) == 1


async def test_rays_checkpoint_is_read_from_the_hold_too(job):
    source = """
import pickle
import ray.train

def main():
    if not (checkpoint := ray.train.get_checkpoint()):
        mode = ray.train.CheckpointUploadMode.ASYNC
        ray.train.report({}, ray.train.Checkpoint(save(1).path), "one", mode)
        die()
    assert isinstance(checkpoint, ray.train.Checkpoint)
    assert checkpoint.get_metadata() == {}
    load(checkpoint)
    plain = pickle.loads(pickle.dumps(checkpoint))
    assert type(plain) is ray.train.Checkpoint
    assert step_in(plain.to_directory()) == 1
    checkpoint.update_metadata({"a": 1})
    assert checkpoint.get_metadata() == plain.get_metadata() == {"a": 1}
"""
    job = await job(source, workers_per_pod=1)
    await job.fail(1)
    assert await job.bytes_to_resume(2, step=1) < MIB
    job.let("upload-2")
    await job.succeeded(2)
