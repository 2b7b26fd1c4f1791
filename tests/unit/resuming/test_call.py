"""Which checkpoint a training call resumes from. A checkpoint here is a directory of two files."""

import dataclasses
import json
import os
import pathlib
import shutil

import pytest

from trainshed import errors
from trainshed.protocol.job import ALTERED_NS, Job
from trainshed.protocol.messages import Assignment
from trainshed.resuming import rescues
from trainshed.resuming.call import Call
from trainshed.resuming.world import World
from trainshed.runtime import attempt_config

ALONE = World(rank=0, size=1, leads_pod=True)
PLACE = Assignment(
    world_size=1,
    pod_count=1,
    pod_rank=0,
    first_rank=0,
    leader_pod="",
    leader_host="",
    leader_port=0,
)


@pytest.fixture(autouse=True)
def attempt(tmp_path, monkeypatch):
    def begin(number, uid="uid", kept_dir=str(tmp_path), failures=0):
        place = dataclasses.replace(PLACE, worker_failures=failures)
        job = Job(name="job", namespace="default", uid=uid, run_name="run")
        config = attempt_config.AttemptConfig(
            job=job, attempt=number, assignment=place, kept_dir=kept_dir
        )
        monkeypatch.setattr(attempt_config, "current", lambda: config)

    monkeypatch.chdir(tmp_path)
    begin(1)
    return begin


def step_if_whole(path):
    state = pathlib.Path(path, "state")
    return int(state.read_text()) if state.exists() else None


def start(own=None, output="out", shape="model", details=None):
    call = Call(ALONE, output, shape, details)
    chosen = call.choose(own, step_if_whole)
    return call, chosen and os.path.relpath(chosen)


def write(path, step, weights="weights"):
    os.makedirs(path, exist_ok=True)
    pathlib.Path(path, "weights").write_text(weights)
    if step is not None:
        pathlib.Path(path, "state").write_text(str(step))


def save(call, path, step, weights="weights"):
    call.note_saving(path, step)
    write(path, step, weights)
    call.note_saved(path)


def test_the_programs_choice_wins_only_at_first(attempt):
    write("base", 100)
    call, chosen = start("base")
    assert chosen == "base"
    attempt(2)
    call, chosen = start("base")
    assert chosen == "base"
    save(call, "out/110", 110)
    attempt(3)
    assert start("base")[1] == "out/110"


@pytest.mark.parametrize("own", [None, "out/20"])
def test_a_save_that_was_cut_short_is_passed_over(attempt, own):
    call, _ = start()
    save(call, "out/10", 10)
    call.note_saving("out/20", 20)
    write("out/20", None)
    attempt(2)
    assert start(own)[1] == "out/10"


def test_with_nothing_whole_the_call_starts_as_it_first_did(attempt):
    call, _ = start()
    call.note_saving("out/10", 10)
    write("out/10", None)
    attempt(2)
    assert start("out/10")[1] is None


@pytest.mark.parametrize("damage", [os.remove, lambda path: os.truncate(path, 1)])
def test_one_that_has_lost_a_file_is_passed_over(attempt, damage):
    call, _ = start()
    save(call, "out/10", 10)
    save(call, "out/20", 20)
    damage("out/20/weights")
    attempt(2)
    assert start("out/20")[1] == "out/10"


@pytest.mark.parametrize(("step", "expected"), [(5, "out/10"), (15, "download"), (None, "out/10")])
def test_a_checkpoint_from_elsewhere_wins_if_it_is_further(attempt, step, expected):
    save(start()[0], "out/10", 10)
    write("download", step)
    attempt(2)
    assert start("download")[1] == expected


def test_each_call_resumes_its_own_state_though_they_share_a_directory(attempt):
    save(start()[0], "out/10", 10, "first")
    second, chosen = start()
    assert chosen is None
    save(second, "out/10", 10, "other")
    save(second, "out/20", 20, "later")
    shutil.rmtree("out/10")
    attempt(2)
    weights = [pathlib.Path(start("out/20")[1], "weights").read_text() for _ in range(2)]
    assert weights == ["first", "later"]
    assert start()[1] is None


def test_a_directory_that_is_named_by_the_time(attempt):
    save(start(output="monday")[0], "monday/10", 10)
    attempt(2)
    assert start(output="tuesday")[1] == "monday/10"
    assert start(output="wednesday")[1] is None
    attempt(3)  # which of the two is meant cannot be told
    assert start(output="thursday")[1] is None


def test_a_fold_does_not_take_the_state_of_one_that_the_restart_skips(attempt):
    call, _ = start(output="fold-0")
    save(call, "fold-0/10", 10)
    call.end()
    attempt(2)
    assert start(output="fold-1")[1] is None


def test_folds_in_one_directory_are_told_apart_by_their_details(attempt):
    for fold in (0, 1):
        call, _ = start(details=fold)
        save(call, f"out/{fold}", 10)
        if fold == 0:
            call.end()
    attempt(2)
    assert start(details=2)[1] is None
    assert start(details=1)[1] == "out/1"


def test_a_completed_save_that_the_program_has_pruned_is_still_its_to_choose(attempt):
    save(start()[0], "out/10", 10)
    os.remove("out/10/weights")
    attempt(2)
    assert start("out/10")[1] == "out/10"


def test_a_sweep_keeps_the_checkpoints_of_only_a_few_calls():
    for trial in range(12):
        call, _ = start(shape=trial)
        if call.wants_last_save(10):
            save(call, call.own_path("end"), 10)
    assert len(list(pathlib.Path().glob(".trainshed-resume/run/*/end"))) == 8


def test_a_place_that_cannot_be_written_leaves_the_program_its_choice():
    pathlib.Path(".trainshed-resume").touch()
    call, chosen = start("own")
    assert (chosen, call.is_kept) == ("own", False)


def test_a_later_job_resumes_only_the_same_call(attempt):
    save(start()[0], "out/10", 10)
    attempt(1, uid="later")
    assert start(output="elsewhere")[1] is None
    assert start(shape="larger")[1] is None
    assert start()[1] == "out/10"


def test_the_adapter_keeps_one_checkpoint_of_its_own(attempt):
    call, _ = start()
    save(call, "out/10", 10)
    for step in (13, 17):
        save(call, call.own_path(str(step)), step)
    assert sorted(os.listdir(".trainshed-resume/run/1")) == ["17", "call.json"]
    assert [call.has_saved(step) for step in (10, 13, 17)] == [True, False, True]


def test_without_storage_the_records_are_beside_the_output(attempt):
    attempt(1, kept_dir=None)
    save(start()[0], "out/10", 10)
    assert os.listdir("out") == ["10"]
    attempt(2, kept_dir=None)
    assert start()[1] == "out/10"


def test_a_record_of_a_later_release_is_refused_and_left_alone(attempt):
    start()
    file = pathlib.Path(".trainshed-resume/run/1/call.json")
    file.write_text(later := json.dumps({"version": 2}))
    attempt(2)
    with pytest.raises(errors.PermanentError, match="its version is 2"):
        start()
    assert file.read_text() == later


def rescue(call, step, attempt=1):
    directory = rescues.new_directory(call.own_path(""), attempt, 0)
    write(path := os.path.join(directory, "checkpoint"), step)
    rescues.commit(directory, path, step, call.shape)
    return os.path.relpath(path)


def test_a_rescue_serves_until_the_next_save_and_displaces_none(attempt):
    call, _ = start()
    save(call, "out/10", 10)
    path = rescue(call, 15)
    attempt(2)
    call, chosen = start("out/10")
    assert (chosen, os.listdir("out")) == (path, ["10"])
    save(call, "out/20", 20)
    assert not os.path.exists(path)


@pytest.mark.parametrize("damage", ["uncommitted", "torn", "altered", "older"])
def test_a_rescue_that_is_not_sound_gives_way(attempt, damage):
    call, _ = start()
    save(call, "out/10", 10)
    weights = pathlib.Path(rescue(call, 10 if damage == "older" else 15), "weights")
    if damage == "uncommitted":
        (weights.parents[1] / "rescue.json").write_text("{")
    elif damage == "torn":
        weights.write_text("w")
    elif damage == "altered":
        os.utime(weights, ns=(ALTERED_NS, ALTERED_NS))
    attempt(2)
    assert start()[1] == "out/10"
    assert not weights.exists()


@pytest.mark.parametrize(("steps", "failures", "serves"), [(0, 1, 1), (2, 2, 0), (3, 2, 1)])
def test_a_failure_that_comes_again_at_once_ends_a_rescue(attempt, steps, failures, serves):
    call, _ = start()
    save(call, "out/10", 10)
    path = rescue(call, 15)
    attempt(2, failures=1)
    call, _ = start()
    for _ in range(steps):
        call.must_stop()
    attempt(3, failures=failures)
    assert start()[1] == (path if serves else "out/10")


def test_a_checkpoint_that_storage_has_altered_is_never_loaded(attempt):
    call, _ = start()
    save(call, "out/10", 10)
    save(call, "out/20", 20)
    os.utime("out/20/weights", ns=(ALTERED_NS, ALTERED_NS))
    attempt(2)
    assert start("out/20")[1] == "out/10"
