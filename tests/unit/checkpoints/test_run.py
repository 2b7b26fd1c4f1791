"""The life of a run, on a mounted path, a real S3 server and a user's own filesystem."""

import concurrent.futures
import json
import math
import pathlib
import pickle
import re
import shutil

import pytest

from tests.unit.checkpoints.helpers import (
    MemoryStore,
    Stepped,
    contents,
    directories,
    names,
    read_snapshot,
    save,
    upload_files,
)
from trainshed.checkpoints import (
    Checkpoint,
    DamagedRunError,
    Retention,
    ScoreError,
    Status,
    Storage,
    StorageError,
    SupersededError,
    layout,
)
from trainshed.checkpoints.checkpoint import checkpoint_at
from trainshed.checkpoints.commit import snapshot
from trainshed.checkpoints.commit.run import Run

KEEP_ALL = Retention()


def test_shards_merge_and_survive_a_crash(storage):
    run = Run(storage, KEEP_ALL)
    upload = run.begin()
    elsewhere, sent = pickle.loads(pickle.dumps((storage, upload)))
    elsewhere.probe(run.epoch)
    upload_files(storage, upload, {"rank0": "a", "optimizer/0.gz": "b"})
    upload_files(elsewhere, sent, {"rank1": "c", "optimizer/1.gz": "d"})
    run.commit(upload, {"loss": math.nan}, 6)

    resumed = Run(storage, KEEP_ALL)
    assert re.fullmatch(r"checkpoint_\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d\.\d{6}", upload.directory)
    assert contents(storage, resumed.latest.directory) == {
        "rank0": "a",
        "rank1": "c",
        "optimizer/0.gz": "b",
        "optimizer/1.gz": "d",
    }
    assert math.isnan(resumed.latest.metrics["loss"])
    assert resumed.report_count == 7


def test_retention_keeps_the_best_and_the_latest_and_no_users_file_goes(storage):
    storage.files.write(f"{storage.path}/checkpoint_mine/file", b"mine")
    run = Run(storage, Retention(2, "loss", "min"))
    for name, loss in zip("abcd", [3, 1, 2, 9], strict=True):
        save(run, name=name, metrics={"loss": loss})
    assert names(run.entries()) == ["d", "c", "b"]
    assert names(run.best_entries()) == ["c", "b"]
    assert names([run.latest, run.best]) == ["d", "b"]
    assert directories(storage) == {"b", "c", "d", "checkpoint_mine"}


def test_a_half_written_checkpoint_is_neither_resumed_nor_mixed_nor_left(storage):
    crashed = Run(storage, KEEP_ALL)
    upload_files(storage, crashed.begin("step_1"), {"stale": "x"})
    run = Run(storage, KEEP_ALL)
    assert run.latest is None
    assert directories(storage) == set()
    entry = save(run, "new", "step_1")
    assert contents(storage, entry.directory) == {"model": "new"}
    assert pathlib.PurePath(entry.directory).name == "step_1"
    assert (entry.directory == "step_1") == storage.files.fences


@pytest.mark.parametrize("keep", [1, None])
def test_a_reused_name_holds_the_newest_when_the_run_finishes(storage, keep):
    run = Run(storage, Retention(keep))
    for text in "abcd":
        save(run, text, "latest")
        assert contents(storage, run.latest.directory) == {"model": text}
    run.close(finished=True)
    assert run.latest.directory == "latest"
    kept = [contents(storage, entry.directory)["model"] for entry in run.entries()]
    assert kept == list("d" if keep else "abcd")
    assert len(directories(storage)) == len(kept)


def test_a_superseded_committer_can_neither_commit_nor_upload_nor_delete(storage):
    old = Run(storage, Retention(1))
    save(old, name="first")
    upload = old.begin("second")
    upload_files(storage, upload, {"model": "x"})
    new = Run(storage, Retention(1))
    for attempt in (
        lambda: old.commit(upload, {}, 1),
        lambda: upload_files(storage, upload, {"late": "x"}),
        old.begin,
        old.close,
    ):
        with pytest.raises(SupersededError, match=r"taken over .*epoch 2; this is epoch 1"):
            attempt()
    assert names(new.entries()) == names(Run(storage, KEEP_ALL).entries()) == ["first"]
    assert directories(storage) == {"first"}


def test_a_takeover_in_the_middle_of_a_file_stops_that_file(local):
    upload = Run(local, KEEP_ALL).begin("step")
    source = MemoryStore()
    source.write("shard/stale", b"x")

    def take_over(operation, path):
        if operation == "open":
            save(Run(local, KEEP_ALL), "new", "step")

    with pytest.raises(SupersededError):
        local.upload(checkpoint_at(Stepped(source, take_over), "shard"), upload)
    assert contents(local, "step") == {"model": "new"}


def test_directories_that_user_code_wrote_are_adopted(storage):
    run = Run(storage, Retention(1))
    for index, directory in enumerate(["own/a", "own/a", "own/b"]):
        storage.files.write(f"{storage.path}/{directory}/model", b"x")
        adopted = storage.adopt(Checkpoint(f"{storage.path}/{directory}", storage.filesystem))
        run.commit(None, {}, index, directory=adopted)
        assert contents(storage, "own") == {f"{directory[-1]}/model": "x"}
    # An upload function is given a name, and may write below it.
    upload = run.begin("given")
    storage.files.write(f"{storage.path}/given/inner/model", b"y")
    run.commit(upload, {}, 3, directory="given/inner")
    assert contents(storage, Run(storage, KEEP_ALL).latest.directory) == {"model": "y"}


def test_only_subdirectories_of_the_run_are_adopted(local, tmp_path):
    Run(local, KEEP_ALL)
    pathlib.Path(local.path, "link").symlink_to(tmp_path)
    for path in ("", "/..", "/link", "-sibling", "/.trainshed"):
        with pytest.raises(ValueError, match=r"subdirectory of the run|reserved"):
            local.adopt(Checkpoint(local.path + path))


def test_sources_are_deleted_unless_they_overlap_the_run(local, tmp_path):
    run = Run(local, KEEP_ALL)
    save(run, name="kept")
    (source := tmp_path / "source").mkdir()
    for path in (tmp_path, f"{local.path}/kept", source):
        local.delete_source(Checkpoint(path))
    assert not source.exists()
    assert contents(local, "kept") == {"model": "weights"}
    with pytest.raises(ValueError, match="contains the run directory"):
        local.upload(Checkpoint(tmp_path), run.begin())


def test_an_empty_checkpoint_commits_but_an_absent_one_does_not(storage):
    run = Run(storage, KEEP_ALL)
    upload = run.begin("empty")
    with pytest.raises(StorageError, match="no such directory"):
        run.commit(upload, {}, 0)
    upload_files(storage, upload, {})
    run.commit(upload, {}, 0)
    assert names(Run(storage, KEEP_ALL).entries()) == ["empty"]


def test_abandoned_and_unfinished_uploads_go(local):
    run = Run(local, KEEP_ALL)
    first, second = run.begin("a"), run.begin("b")
    for upload in (first, second):
        upload_files(local, upload, {"model": "x"})
    run.abandon(first)
    assert directories(local) == {"b"}
    upload_files(local, first, {"late": "x"})
    with pytest.raises(ValueError, match="not in progress"):
        run.commit(first, {}, 0)
    run.close()
    assert directories(local) == set()
    with pytest.raises(ValueError, match="closed"):
        run.begin()


@pytest.mark.parametrize(
    "name",
    ["", ".", "..", "../x", "a/../../x", "/etc", "a\0", "é" * 128, ".trainshed/x", "s3://b", 3],
)
def test_bad_names_are_refused(local, name):
    with pytest.raises(ValueError, match="checkpoint_dir_name"):
        Run(local, KEEP_ALL).begin(name)


def test_validation_resumes_protects_and_ranks_again(local):
    retention = Retention(1, "accuracy")
    spec = {"fn_kwargs": {"split": "dev"}, "timeout_s": 5.0}
    run = Run(local, retention)
    for name, validation in zip("abcd", [spec, True, True, True], strict=True):
        save(run, name=name, metrics={"step": name}, validation=validation)

    run = Run(local, retention)
    a, b, c, d = run.pending_validations()
    assert (a.validation, b.validation) == (spec, True)
    run.finish_validation(a.serial, Status.VALIDATED, {"accuracy": 0.9})
    run.finish_validation(b.serial, Status.VALIDATED, {"accuracy": 0.5})
    run.finish_validation(c.serial, Status.VALIDATION_FAILED)
    run.finish_validation(d.serial, Status.VALIDATION_TIMEOUT)
    assert directories(local) == {"a", "d"}
    assert [(e.status, e.metrics) for e in Run(local, retention).entries()] == [
        (Status.VALIDATION_TIMEOUT, {"step": "d"}),
        (Status.VALIDATED, {"step": "a", "accuracy": 0.9}),
    ]


def test_a_bad_score_is_named_and_loses_nothing(local, caplog):
    run = Run(local, Retention(1, "loss"))
    save(run, name="a", metrics={"los": 1})
    assert "'loss'" in caplog.text
    assert "is missing" in caplog.text
    with pytest.raises(ScoreError, match="must be a number, not 'low'"):
        save(run, name="b", metrics={"loss": "low"})
    assert Run(local, Retention(1, "loss")).latest.directory == "b"


def test_deleting_the_latest_by_hand_rolls_back(local, caplog):
    run = Run(local, KEEP_ALL)
    for name in "abc":
        save(run, name=name)
    shutil.rmtree(f"{local.path}/c")
    assert Run(local, KEEP_ALL).latest.directory == "b"
    assert "/c is gone" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"), [("{", "is damaged"), (json.dumps({"version": 2}), "format version 2")]
)
def test_unreadable_records_are_named_and_the_advice_works(local, text, message):
    save(Run(local, KEEP_ALL), name="a")
    max(pathlib.Path(local.path, layout.RECORDS).iterdir()).write_text(text)
    with pytest.raises(DamagedRunError, match=message):
        Run(local, KEEP_ALL)
    shutil.rmtree(f"{local.path}/{layout.PRIVATE}")
    assert Run(local, KEEP_ALL).latest.directory == "a"


def test_threads_share_a_run(local):
    run = Run(local, Retention(3))

    def work(index):
        entry = save(run, str(index), "latest", {"index": index}, validation=True)
        run.finish_validation(entry.serial, Status.VALIDATED, {"checked": True})
        return entry.serial

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(work, range(40))) == list(range(40))
    entries = Run(local, KEEP_ALL).entries()
    assert entries == run.entries()
    assert len(entries) == len(directories(local)) == 3
    for entry in entries:
        assert contents(local, entry.directory) == {"model": str(entry.metrics["index"])}


@pytest.mark.parametrize("keep", [2, None])
def test_the_cost_of_a_commit_stays_flat(keep, monkeypatch):
    monkeypatch.setattr(snapshot, "ABRIDGED_ENTRIES", 10)  # only to make the test quicker
    store = MemoryStore()
    files = Stepped(store)
    storage = Storage(files, "run")
    run = Run(storage, Retention(keep, "score"))
    costs = []
    for thousand in range(10):
        files.counts.clear()
        for index in range(thousand * 1000, thousand * 1000 + 1000):
            upload = run.begin(f"step_{index:05}")
            store.write(f"run/{upload.directory}/model", b"")
            run.commit(upload, {"score": index * 7919 % 1000}, index)
        costs.append(files.counts.copy())
        assert len(store.list(f"run/{layout.RECORDS}")) < 200
    for what, cost in costs[-1].items():
        assert cost <= 1.2 * costs[1][what], what
    assert read_snapshot(storage)["latest_checkpoint_result"]["checkpoint_dir_name"] == "step_09999"

    files.counts.clear()
    assert Run(storage, Retention(keep, "score")).entries() == run.entries()
    assert files.counts["read"] + files.counts["kind"] + files.counts["list"] < 130
    assert len(read_snapshot(storage)["checkpoint_results"]) == len(run.entries())
