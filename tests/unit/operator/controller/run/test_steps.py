"""What the status shows of an adapter's training, and of the standbys."""

import datetime

import pytest

from tests.unit.operator.controller.world import started
from trainshed.protocol.job import RESUME_DIR
from trainshed.protocol.messages import CheckpointSummary, Progress, Standby, WorkDir
from trainshed.protocol.steps import Saved, Steps
from trainshed_operator.controller import deferrable, machine

KEPT = WorkDir(path="s3://runs/a/workdir", found="out/old", read="data.bin")


def adapted(world, seconds=10, **fields):
    world.tell(world.name(0), work_dir=KEPT)
    return world.train(seconds, source="adapter", kept_dir="/app", **fields)


def test_the_end_is_estimated_at_the_pace_with_saves_and_only_while_the_workers_run():
    world = started()
    progress = adapted(world, total=100, period_s=2).progress
    assert (progress.step, progress.total_steps) == (10, 100)
    assert progress.estimated_end_time == world.now + datetime.timedelta(seconds=180)
    world.vanish(world.name(1))
    assert world.settle().progress.to_json() == {"step": 10, "totalSteps": 100}


def test_steps_are_written_as_seldom_as_other_progress():
    world = started()
    stored = adapted(world)
    world.now += datetime.timedelta(seconds=1)
    world.take_steps(1, metrics={"loss": "1"}, checkpoint=Saved(path="/a"), warnings=["old"])
    assert world.settle() == stored
    new = machine.step(world.job, world.observe(), world.wake_at).status
    assert (new.progress.step, new.loss, new.warnings) == (11, "1", ["old"])
    assert deferrable.is_only_progress(stored, new)


@pytest.mark.parametrize(
    ("names", "shown"),
    [
        (["eval_loss", "train_loss", "loss"], "2"),
        (["val_loss", "aux_loss", "train/loss_step"], "2"),
        (["accuracy", "val_loss"], "1"),
        (["accuracy"], None),
    ],
)
def test_the_training_loss_is_picked_from_the_metrics(names, shown):
    metrics = {name: f"{number}.0000001" for number, name in enumerate(names)}
    assert adapted(started(), metrics=metrics).loss == shown


def test_logged_metrics_outlast_an_attempt_and_yield_to_reported_ones():
    world = started(maxFailures=1)
    adapted(world, metrics={"loss": "3", "eval_loss": "4"})
    world.fail(1)
    world.settle()
    adapted(world, metrics={"loss": "2", "epoch": "1.5"})
    world.tell(world.name(0), progress=Progress(reports=1, metrics={"epoch": "1"}))
    status = world.wait(5)
    assert status.metrics == {"loss": "2", "eval_loss": "4", "epoch": "1"}


def test_a_frameworks_checkpoints_are_named_where_a_user_can_open_them():
    world = started()
    latest, best = Saved(path="/app/out/c-10", step=10), Saved(path="/application/best")
    status = adapted(
        world, start=5, resumed_from="/app/c-5", checkpoint=latest, best_checkpoint=best
    )
    assert (status.checkpoint.path, status.checkpoint.step) == (f"{KEPT.path}/out/c-10", 10)
    assert status.best_checkpoint.path == best.path
    assert status.history[-1].resumed_from == f"{KEPT.path}/c-5"
    assert status.message.endswith(f"resumed from {KEPT.path}/c-5")
    world.tell(world.name(0), progress=Progress(checkpoint=CheckpointSummary(path="/run/1")))
    assert world.wait(5).checkpoint.path == "/run/1"


def test_a_finished_job_does_not_name_a_checkpoint_that_was_removed_with_its_success():
    world = started()
    assert adapted(world, checkpoint=Saved(path=f"/app/{RESUME_DIR}/run/1/a", step=1)).checkpoint
    world.succeed()
    assert world.settle().checkpoint is None


def test_an_adapter_that_starts_over_has_not_resumed_from_the_files_that_the_program_read():
    world = started(maxFailures=1)
    world.fail(1)
    world.settle()
    assert adapted(world).message.endswith("attempt 2, from step 0")


def test_a_frameworks_checkpoint_does_not_make_rare_faults_a_crash_loop():
    world = started(maxFailures=-1)
    for attempt in (1, 2):
        adapted(world, 60, checkpoint=Saved(path="/a", step=1))
        world.fail(1)
        assert world.settle().attempt == attempt + 1


def test_warnings_come_from_any_pod_and_outlast_the_attempt():
    world = started(maxFailures=1)
    for slot, warnings in enumerate((["untested"], ["untested", "unfit"])):
        world.tell(world.name(slot), steps=Steps(warnings=warnings))
    world.fail(1)
    assert world.settle().warnings == ["untested", "unfit"]


@pytest.mark.parametrize(("count", "trained"), [(1, None), (2, True)])
def test_an_optimizers_steps_say_whether_an_inherited_run_was_trained(count, trained):
    world = started()
    world.tell(world.name(0), work_dir=WorkDir(found="a", inherited_from="first", trained=True))
    world.take_steps(count)
    world.succeed()
    status = world.settle()
    assert status.controller.trained is trained
    assert ("trained nothing beyond a single step" in status.message) is not bool(trained)


def test_restarts_are_warm_once_every_pod_and_spare_is():
    world = started(maxFailures=1)
    world.edit(scalingConfig={"sparePods": 1})
    assert world.start().standby is None
    for number, name in enumerate(world.pods, 1):
        world.tell(name, standby=Standby(ready=True, memory=1000))
        standby = world.wait(5).standby
        assert (standby.ready, standby.memory_bytes) == (number == 3, 1000 * number)
    world.tell(world.name(0), standby=Standby(ready=True, memory=1100))
    assert world.wait(5).standby == standby
    world.fail(1)
    assert not world.settle().standby.ready


def test_the_reason_for_cold_restarts_outlasts_the_job():
    world = started()
    world.tell(world.name(1), standby=Standby(problem="memory is short"))
    world.settle()
    world.succeed()
    assert world.settle().standby.message == "Restarts are cold because memory is short"
