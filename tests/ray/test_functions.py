"""`ray.train` in a trainLoopPerWorker. Importing Ray is slow, so each job checks many things."""

EVERYTHING = """
import os, pathlib, shutil, tempfile
import helpers, ray, ray.train
from ray.train import Checkpoint, CheckpointUploadMode as Mode, collective
from ray.train.v2._internal.execution.callback import ReportCallback
from ray.train.v2._internal.execution.context import TrainRunContext
from ray.train.v2._internal.execution.storage import StorageContext

told = []

class Watcher(ray.train.UserCallback):
    def after_report(self, run_context, metrics, checkpoint):
        assert type(run_context) is TrainRunContext
        assert checkpoint is None or type(checkpoint) is Checkpoint
        told.append([
            run_context.get_run_config().name, run_context.train_loop_config,
            run_context.scaling_config.num_workers, [m["rank"] for m in metrics], bool(checkpoint),
        ])

class Reports(ReportCallback):
    def after_report(self, training_report, metrics):
        assert type(training_report).__name__ == "_TrainingReport"
        assert training_report.checkpoint is None or type(training_report.checkpoint) is Checkpoint

def files(checkpoint):
    assert type(checkpoint) is Checkpoint
    with checkpoint.as_directory() as directory:
        return sorted(os.listdir(directory))

def main(config):
    context = ray.train.get_context()
    assert isinstance(context, ray.train.v2.api.context.TrainContext)
    rank, storage = context.get_world_rank(), context.get_storage()
    assert type(storage) is StorageContext
    if resumed := ray.train.get_checkpoint():
        return helpers.put(f"resumed-{rank}", [resumed.path, files(resumed)])

    def shard(directory=None):
        directory = pathlib.Path(directory or tempfile.mkdtemp(dir=helpers.SHARED))
        directory.mkdir(exist_ok=True)
        (directory / f"rank{rank}").touch()
        return Checkpoint.from_directory(directory)

    def upload(checkpoint, name):
        assert type(checkpoint) is Checkpoint
        target = storage.build_checkpoint_path_from_name(name)
        return Checkpoint(shutil.copytree(checkpoint.path, target, dirs_exist_ok=True))

    metrics, deleted, uploaded_later = {"rank": rank}, shard(), shard()
    ray.train.report(metrics)
    ray.train.report(metrics, deleted, "sync", delete_local_checkpoint_after_upload=True)
    ray.train.report(metrics, uploaded_later, "async", Mode.ASYNC)
    in_place = shard(f"{storage.experiment_fs_path}/placed")
    ray.train.report(metrics, in_place, checkpoint_upload_mode=Mode.NO_UPLOAD)
    validation = {}
    if ray.__version__.startswith("2.51"):
        validation["validate_fn"] = lambda checkpoint, config: {"saw": files(checkpoint), **config}
        validation["validate_config"] = {"split": "test"}
    ray.train.report(metrics, shard(), "custom", checkpoint_upload_fn=upload, **validation)
    reported = ray.train.get_all_reported_checkpoints()
    assert {type(each) for each in reported} == {ray.train.ReportedCheckpoint}
    if not validation:
        assert reported[0].status is ray.train.ReportedCheckpointStatus.COMMITTED
        assert ray.train.get_preemption_info() is None
        ray.train.annotate("halfway", severity="warning")
    collective.barrier()
    helpers.put(f"rank-{rank}", {
        "ray": ray.__version__,
        "place": [
            context.get_experiment_name(), context.get_world_size(), context.get_node_rank(),
            context.get_local_rank(), context.get_local_world_size(),
        ],
        "kept": {os.path.basename(r.checkpoint.path): files(r.checkpoint) for r in reported},
        "metrics": reported[-1].metrics,
        "sources_left": [os.path.exists(c.path) for c in (deleted, uploaded_later)],
        "broadcast": collective.broadcast_from_rank_zero(lambda: rank)(),
        "started_ray": ray.is_initialized(),
        "told": told,
    })
"""


async def test_the_whole_api_takes_and_gives_rays_types(pods, tmp_path, ray_release, ray_env):
    group = await pods.function(
        EVERYTHING,
        2,
        env=ray_env,
        storage_path=str(tmp_path / "runs"),
        run_name="exp",
        train_loop_config={"a": 1},
        callbacks=["train:Watcher", "train:Reports"],
    )
    await group.succeed()
    both = ["rank0", "rank1"]
    validated = {"saw": both, "split": "test"} if ray_release == "2.51" else {}
    for rank in (0, 1):
        seen = await group.get(f"rank-{rank}")
        assert seen["ray"].startswith(ray_release)
        assert seen["place"] == ["exp", 2, rank, 0, 1]
        assert seen["kept"] == dict.fromkeys(["sync", "async", "placed", "custom"], both)
        assert seen["metrics"] == {"rank": 0, **validated}
        assert seen["sources_left"] == [False, False]
        assert seen["broadcast"] == 0
        assert not seen["started_ray"]
    told = (await group.get("rank-0"))["told"]
    assert told == [["exp", {"a": 1}, 2, [0, 1], index > 0] for index in range(5)]
    assert group.logs().count("warning: halfway") == (ray_release == "2.61")
    assert "untested" not in group.logs()
    steps = (await group.ended())[0].steps
    assert not (steps and steps.warnings)

    await group.succeed(attempt=2)
    assert await group.get("resumed-1") == [str(tmp_path / "runs/exp/custom"), both]


WITHOUT_RAY = """
import helpers, sys

def main():
    helpers.put("modules", list(sys.modules))
"""


async def test_a_job_that_does_not_import_ray_does_not_load_it(pods):
    group = await pods.function(WITHOUT_RAY)
    await group.succeed()
    loaded = set(await group.get("modules"))
    assert "trainshed.integrations.ray.patches" in loaded
    assert not loaded & {"ray", "trainshed.integrations.ray.core"}
