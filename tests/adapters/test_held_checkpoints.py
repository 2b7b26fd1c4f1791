"""A reported checkpoint is held in the pod: real agents, and a real S3 server behind a link."""

import contextlib
import json
import os
import shutil
import uuid

import pytest

from tests.agent import harness
from tests.agent.conftest import pods  # noqa: F401
from tests.agent.programs import program
from tests.agent.workers.test_drains import drained, order_drain
from tests.support import s3
from tests.unit.checkpoints.conftest import offline, s3_server  # noqa: F401
from trainshed.checkpoints import Retention, Storage
from trainshed.checkpoints.commit import takeover
from trainshed.protocol.job import DISK_LIMIT_VARIABLE

MIB = 1 << 20

# An upload of attempt N waits for `upload-N`. Each rank has a large file and a small one.
COMMON = """
import random, zlib
from trainshed.checkpoints import Storage
from trainshed.runtime import attempt_config

ATTEMPT = attempt_config.current().attempt
upload = Storage.upload

def upload_when_let(self, checkpoint, reserved):
    get(f"upload-{ATTEMPT}")
    return upload(self, checkpoint, reserved)

Storage.upload = upload_when_let

class Early:  # as a callback, it has this module imported before anything is uploaded
    def before_worker_shutdown(self):
        pass

def weights(step, rank):
    return random.Random(f"{step} {rank}").randbytes(5 << 20)

def save(step):
    directory = pathlib.Path(tempfile.mkdtemp())
    (directory / "deep").mkdir()
    (directory / "deep" / f"weights-{RANK}").write_bytes(weights(step, RANK))
    (directory / f"step-{RANK}").write_text(str(step))
    return trainshed.Checkpoint(directory)

def step_in(directory):
    [step] = {path.read_text() for path in pathlib.Path(directory).glob("step-*")}
    for rank in range(trainshed.get_context().get_world_size()):
        assert pathlib.Path(directory, f"deep/weights-{rank}").read_bytes() == weights(step, rank)
    return int(step)

def load(checkpoint):
    with checkpoint.as_directory() as directory:
        step = step_in(directory)
    assert step_in(checkpoint.to_directory(tempfile.mkdtemp())) == step
    put(f"resumed-{ATTEMPT}-{RANK}", step)

def die():
    trainshed.barrier()
    get(f"die-{ATTEMPT}")
    os.kill(os.getpid(), 9)
"""


class Job:
    def __init__(self, group, link, storage):
        self.group, self.link, self.storage = group, link, storage

    def holds(self, pod=0):
        return sorted((self.group[pod].root / "scratch/held/reports").glob("*/*"))

    def entries(self):
        return list(takeover.look(self.storage, Retention()).entries.values())

    def let(self, *names):
        for name in names:
            self.group.put(name)

    async def fail(self, attempt):
        self.let(f"die-{attempt}")
        states = await self.group.run(attempt)
        assert "SIGKILL" in str([state.failure for state in states]), self.group.logs()

    async def resumed(self, attempt):
        ranks = range(len(self.group.agents) * self.group.job.workers_per_pod)
        [step] = {await self.group.get(f"resumed-{attempt}-{rank}") for rank in ranks}
        return step

    async def bytes_to_resume(self, attempt, step):
        self.link.bytes_left = before = 1 << 40
        self.group.order_run(attempt)
        assert await self.resumed(attempt) == step
        return before - self.link.bytes_left

    async def succeeded(self, attempt):
        assert all(state.succeeded for state in await self.group.ended(attempt)), self.group.logs()


@pytest.fixture
def job(pods, s3_server):  # noqa: F811
    async def start(source, count=1, path=None, kind="function", **options):
        place = uuid.uuid4().hex
        options = {"workers_per_pod": 2 // count, "callbacks": ["train:Early"]} | options
        storage_path = path or link.server.uri(place)
        group = await getattr(pods, kind)(
            program(COMMON + source), count, storage_path=storage_path, **options
        )
        return Job(group, link, Storage.at(path or s3_server.uri(place), "job-uid"))

    with contextlib.closing(s3.Link(s3_server)) as link:
        yield start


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
