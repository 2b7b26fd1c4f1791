"""A job with real agents, whose storage is a real S3 server behind a link."""

from trainshed.checkpoints import Retention
from trainshed.checkpoints.commit import takeover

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
