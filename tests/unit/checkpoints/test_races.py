"""Crashes at every operation, and committers interleaved operation by operation."""

import contextlib
import itertools
import random
import threading

import pytest

from tests.unit.checkpoints.helpers import (
    MemoryStore,
    Stepped,
    contents,
    directories,
    read_snapshot,
)
from trainshed.checkpoints import (
    Retention,
    Status,
    Storage,
    StorageUnreachableError,
    SupersededError,
    layout,
    parallel,
)
from trainshed.checkpoints.checkpoint import checkpoint_at
from trainshed.checkpoints.commit import journal
from trainshed.checkpoints.commit.run import Run
from trainshed.checkpoints.local import LocalFilesystem


class Crash(BaseException):
    pass


class World:
    """One run directory, and what its committers have been told."""

    def __init__(self, kind, path, retention):
        files = LocalFilesystem(durable=False) if kind == "mounted" else MemoryStore()
        self.storage = Storage(files, str(path))
        self.retention = retention
        self.acknowledged = []  # tags, in order
        self.begun = []
        files.write(f"{path}/notes/mine", b"the user's")

    def train(self, committer, step, names, finish=True):
        storage = Storage(Stepped(self.storage.files, step), self.storage.path)
        promised = self.acknowledged[-1:]
        run = Run(storage, self.retention)
        self.check_resumed(run, promised)
        for index, name in enumerate(names):
            tag = f"{committer}{index}"
            with contextlib.suppress(StorageUnreachableError):
                upload = run.begin(name)
                self.begun.append(tag)
                for shard in self.shards(tag):
                    source = MemoryStore()
                    source.write(f"shard/{shard}", tag.encode())
                    storage.upload(checkpoint_at(source, "shard"), upload)
                metrics = {"tag": tag, "score": index * 7 % 3}
                entry = run.commit(upload, metrics, run.report_count, validation=index == 1)
                self.acknowledged.append(tag)
                if index == 1:
                    run.finish_validation(entry.serial, Status.VALIDATED, {"score": -1})
                self.check_resumed(run, [tag])
        if finish:
            run.close(finished=True)

    def shards(self, tag):
        return ["common", f"only-{tag}"]

    def check_resumed(self, run, promised):
        for tag in promised:
            assert self.begun.index(run.latest.metrics["tag"]) >= self.begun.index(tag)
        claims = self.storage.files.list(f"{self.storage.path}/{layout.CLAIMS}")
        if max(claims) == run.epoch:
            for entry in run.entries():
                self.check_whole(entry.directory, entry.metrics["tag"])

    def check_whole(self, directory, tag):
        assert contents(self.storage, directory) == dict.fromkeys(self.shards(tag), tag)

    def check_snapshot(self):
        if self.storage.files.kind(f"{self.storage.path}/{layout.SNAPSHOT}"):
            for result in read_snapshot(self.storage)["checkpoint_results"]:
                self.check_whole(result["checkpoint_dir_name"], result["metrics"]["tag"])

    def check_recovery(self):
        run = Run(self.storage, self.retention)
        self.check_resumed(run, self.acknowledged)
        self.check_snapshot()
        if self.retention.num_to_keep is None:
            assert {entry.metrics["tag"] for entry in run.entries()} >= set(self.acknowledged)
        kept = {entry.directory.partition("/")[0] for entry in run.entries()}
        assert directories(self.storage) == kept | {"notes"}
        assert contents(self.storage, "notes") == {"mine": "the user's"}
        assert len(contents(self.storage, layout.PRIVATE)) == 2  # one claim, one record


RETENTIONS = [Retention(), Retention(1), Retention(2, "score")]


@pytest.fixture(autouse=True)
def small_packs(monkeypatch):
    """So that a handful of commits goes through packs, bases and pruning."""
    monkeypatch.setattr(journal, "PACK", 3)
    monkeypatch.setattr(journal, "_ENTRIES_PER_CHANGE", 0.5)


@pytest.fixture(autouse=True)
def one_thread_a_committer(monkeypatch):
    monkeypatch.setattr(parallel, "THREADS", 1)


@pytest.mark.parametrize("kind", ["mounted", "objects"])
@pytest.mark.parametrize("retention", RETENTIONS, ids=["all", "last", "best"])
@pytest.mark.parametrize("fault", ["crash", "error"])
def test_a_fault_at_any_operation_loses_nothing(tmp_path, kind, retention, fault):
    for moment in itertools.count():
        world = World(kind, tmp_path / str(moment), retention)
        world.train("a", lambda *_: None, ["latest"], finish=False)
        clock = itertools.count()

        def step(operation, path, clock=clock, moment=moment):
            now = next(clock)
            if fault == "crash" and now >= moment:
                raise Crash
            if now == moment:
                raise StorageUnreachableError("timed out")

        with contextlib.suppress(Crash, StorageUnreachableError):
            world.train("b", step, ["latest", "notes", "latest"])
        world.check_snapshot()
        world.check_recovery()
        if next(clock) <= moment:
            break
    assert moment > 80
    assert world.acknowledged == ["a0", "b0", "b1", "b2"]


@pytest.mark.parametrize("operation", ["write", "written"])
def test_a_committer_goes_on_after_a_record_that_may_or_may_not_have_landed(operation):
    failures = []

    def step(now, path):
        if now == operation and failures:
            raise failures.pop()

    storage = Storage(Stepped(MemoryStore(), step), "run")
    run = Run(storage, Retention())
    failures.append(StorageUnreachableError("timed out"))
    with pytest.raises(StorageUnreachableError):
        run.begin("lost")
    storage.files.write("run/kept/model", b"")
    entry = run.commit(None, {}, 0, directory="kept")
    assert Run(storage, Retention()).entries() == [entry]


def test_the_snapshot_stays_openable_when_the_successor_crashes_too():
    world = World("objects", "run", Retention(1))
    world.train("a", lambda *_: None, ["first"], finish=False)

    def crash_on_snapshot(operation, path):
        if operation == "write" and path.endswith(layout.SNAPSHOT):
            raise Crash

    def crash_once_uploaded(operation, path):
        if "b0" in world.begun:
            crash_on_snapshot(operation, path)

    for committer, step in [("b", crash_once_uploaded), ("c", crash_on_snapshot)]:
        with pytest.raises(Crash):
            world.train(committer, step, ["second"])
        world.check_snapshot()
    world.check_recovery()


def interleave(world, generator, committers):
    """Runs one thread at a time, switching at random between filesystem operations."""
    turns = {committer: threading.Semaphore(0) for committer in committers}
    paused = threading.Semaphore(0)
    budgets = dict.fromkeys(committers, 0)
    outcomes = {}

    def live(committer, names, lifetime):
        clock = itertools.count()

        def step(operation, path):
            if next(clock) >= lifetime:
                raise Crash
            budgets[committer] -= 1
            if budgets[committer] <= 0:
                paused.release()
                turns[committer].acquire()

        turns[committer].acquire()
        try:
            outcomes[committer] = world.train(committer, step, names)
        except BaseException as error:
            outcomes[committer] = error
        paused.release()

    for committer in committers:
        names = generator.choices(["latest", "latest", "other"], k=4)
        lifetime = generator.choice([generator.randrange(120), 10_000, 10_000, 10_000])
        threading.Thread(target=live, args=(committer, names, lifetime), daemon=True).start()
    while waiting := [committer for committer in committers if committer not in outcomes]:
        committer = generator.choice(waiting)
        budgets[committer] = generator.randint(1, generator.choice([2, 10, 60, 120]))
        turns[committer].release()
        paused.acquire()
    return outcomes


@pytest.mark.parametrize(("kind", "seeds"), [("mounted", 100), ("objects", 600)])
def test_interleaved_committers_do_no_damage(tmp_path, monkeypatch, kind, seeds):
    contested = 0
    for seed in range(seeds):
        generator = random.Random(seed)
        monkeypatch.setattr("secrets.token_hex", lambda n, g=generator: g.randbytes(n).hex())
        world = World(kind, tmp_path / str(seed), generator.choice(RETENTIONS))
        outcomes = interleave(world, generator, "abc"[: generator.choice([2, 2, 3])])
        try:
            for outcome in outcomes.values():
                if outcome and not isinstance(outcome, Crash | SupersededError):
                    raise outcome
            kinds = {type(outcome) for outcome in outcomes.values()}
            assert kinds != {SupersededError}, "somebody must win"
            # On an object store a late snapshot is mended, unless its writer dies first.
            if kind == "mounted" or Crash not in kinds:
                world.check_snapshot()
            world.check_recovery()
        except BaseException as error:
            error.add_note(f"seed {seed}")
            raise
        contested += SupersededError in kinds and len({tag[0] for tag in world.acknowledged}) > 1
    assert contested > seeds / 10
