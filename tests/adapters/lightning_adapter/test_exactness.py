"""A Lightning program ends as an undisturbed one does, wherever it is drained or killed."""

import json
import pathlib

import pytest

PROGRAMS = pathlib.Path(__file__).with_name("programs")
OLD = str(pathlib.Path(__file__).parents[3] / ".venv-lightning-old")

LOOPS = """
    defaults no_checkpoints last_by_choice linked_last step_schedule_with_accumulation
    epoch_schedule plateau_of_the_epochs_mean best_two_within_epochs saves_between_steps early_stop
    early_stop_within_an_epoch two_optimizers hooks_that_train saves_in_its_own_hooks weights_only
    background_saves two_trainers one_trainer_twice
"""
DATA = "random_transforms stream stateful_loader cycling_loaders reloading_data_module"
WORKERS = "workers persistent_workers stream_in_workers"
SUMS = "last_by_choice saves_between_steps"


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("ranks", "package", "path", "cases"),
    [
        (1, "lightning.pytorch", "", f"{LOOPS} {DATA} {WORKERS} tuned"),
        (2, "lightning.pytorch", "", f"{LOOPS} {DATA} persistent_workers sharded"),
        (1, "pytorch_lightning", OLD, f"{LOOPS} {DATA}"),
        (3, "lightning.pytorch", OLD, SUMS),
    ],
    ids=["alone", "two", "old-alone", "old-three"],
)
async def test_drains_and_kills_change_nothing(pods, ranks, package, path, cases):
    group = await pods.start(
        files={file.name: file.read_text() for file in PROGRAMS.glob("lightning_*.py")},
        command=["python", "lightning_restarts.py", *cases.split()],
        workers_per_pod=ranks,
        env={"PACKAGE": package, "PYTHONPATH": path},
    )
    await group.succeed()
    for rank in range(ranks):
        report = await group.get(f"report-{rank}")
        assert not report, json.dumps(report, indent=1).replace("\\n", "\n")


async def test_odd_programs_and_damaged_files(pods):
    group = await pods.start(
        files={file.name: file.read_text() for file in PROGRAMS.glob("lightning_*.py")},
        command=["python", "lightning_edges.py"],
        env={"PACKAGE": "lightning.pytorch"},
    )
    await group.succeed()
