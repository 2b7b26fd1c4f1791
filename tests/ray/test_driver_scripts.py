"""Whole Ray Train scripts as a job's command."""

import pytest

SCRIPT = """
import atexit, contextlib, os, pathlib, tempfile
import helpers, ray, ray.train
from ray.train import Checkpoint, CheckpointConfig, FailureConfig, RunConfig, ScalingConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

RANK = os.environ["RANK"]
events = []

class Config(ray.train.BackendConfig):
    @property
    def train_func_context(self):
        @contextlib.contextmanager
        def entered():
            events.append("context")
            yield
        return entered

class Watcher(ray.train.UserCallback):
    def after_exception(self, run_context, worker_exceptions):
        helpers.put("exceptions", [run_context.train_loop_config, list(worker_exceptions)])

def train(config=None):
    context = ray.train.get_context()
    if not ray.train.get_checkpoint():
        for step, loss in enumerate(config["losses"]):
            with tempfile.TemporaryDirectory() as directory:
                pathlib.Path(directory, RANK).touch()
                checkpoint = Checkpoint.from_directory(directory)
                ray.train.report({"loss": loss}, checkpoint, f"step{step}")
        if context.get_world_rank() == 1:
            raise ValueError("bad batch")
        helpers.get("never")
    return [context.get_world_size(), os.environ["A"], os.environ["B"], *events]

atexit.register(helpers.put, f"atexit-{RANK}")
with ray.init("ray://head.invalid:10001", num_cpus=4, runtime_env={"env_vars": {"A": "a"}}):
    try:
        result = DataParallelTrainer(
            train,
            train_loop_config={"losses": [3, 1, 2, 4]},
            backend_config=Config(),
            scaling_config=ScalingConfig(num_workers=16),
            run_config=RunConfig(
                storage_path=str(helpers.SHARED / f"runs-of-{RANK}"),
                checkpoint_config=CheckpointConfig(2, "loss", "min"),
                failure_config=FailureConfig(max_failures=3),
                callbacks=[Watcher()],
                worker_runtime_env={"env_vars": {"B": "b"}},
            ),
        ).fit()
    except BaseException:
        helpers.put(f"except-{RANK}")
    finally:
        helpers.put(f"finally-{RANK}")

assert type(result) is ray.train.Result and type(result.checkpoint) is Checkpoint
helpers.put(f"result-{RANK}", {
    "metrics": result.metrics,
    "path": result.path,
    "files": sorted(os.listdir(result.checkpoint.path)),
    "best": [[os.path.basename(c.path), m] for c, m in result.best_checkpoints],
    "lowest": os.path.basename(result.get_best_checkpoint("loss", "min").path),
    "frame": result.metrics_dataframe["loss"].tolist(),
    "filesystem": result.filesystem.type_name,
    "error": result.error,
    "return_value": result.return_value,
    "world_size": os.environ.get("WORLD_SIZE"),
})
"""


def published(group):
    return {path.name for path in group.shared.iterdir()}


async def test_a_script_fails_resumes_and_goes_on_as_rank_0_alone(pods, ray_env):
    group = await pods.script(SCRIPT, 2, env=ray_env)
    group.order_run()
    failure = (await group[1].operator.wait_for(lambda state: state.failure)).failure
    assert (failure.summary, failure.permanent) == ("raised ValueError: bad batch", False)
    assert 'raise ValueError("bad batch")' in failure.detail
    assert "ray_adapter" not in failure.detail
    group.order_stop()
    leader, _ = await group.ended()
    assert leader.progress.failure_limits["max_failures"] == 3
    assert not (leader.steps and leader.steps.warnings)
    assert await group.get("exceptions") == [{"losses": [3, 1, 2, 4]}, [1]]
    assert published(group) == {"exceptions", "runs-of-0"}

    await group.succeed(attempt=2)
    assert published(group) == {"exceptions", "runs-of-0", "finally-0", "result-0", "atexit-0"}
    assert await group.get("result-0") == {
        "metrics": {"loss": 4},
        "path": str(group.shared / "runs-of-0" / "job-uid"),
        "files": ["0", "1"],
        "best": [["step2", {"loss": 2}], ["step1", {"loss": 1}]],
        "lowest": "step1",
        "frame": [2, 1],
        "filesystem": "local",
        "error": None,
        "return_value": [2, "a", "b", "context"],
        "world_size": None,
    }
    log = group[0].log()
    assert "the spec's scalingConfig (workers: 2, GPUs for each: 0) wins" in log
    assert "ray.init() have no effect: num_cpus" in log


NAMED = """
import helpers, pyarrow.fs, ray, ray.train, tempfile
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

def score(checkpoint, scale, offset):
    assert type(checkpoint) is ray.train.Checkpoint
    return {"score": checkpoint.get_metadata()["step"] * scale + offset}

def train():
    for step in (1, 2):
        checkpoint = ray.train.Checkpoint.from_directory(tempfile.mkdtemp(dir=helpers.SHARED))
        checkpoint.set_metadata({"step": step})
        task = ray.train.ValidationTaskConfig({"offset": step})
        ray.train.report({}, checkpoint, validation=task)

ray.init()
files = pyarrow.fs.SubTreeFileSystem(str(helpers.SHARED), pyarrow.fs.LocalFileSystem())
result = DataParallelTrainer(
    train,
    run_config=ray.train.RunConfig("mine", "bucket", files),
    validation_config=ray.train.ValidationConfig(
        score, ray.train.ValidationTaskConfig({"scale": 10, "offset": 0})
    ),
).fit()
reopened = ray.train.Result.from_path(result.path, result.filesystem)
helpers.put("result", [result.path, result.filesystem.type_name, result.metrics, reopened.metrics])
"""


async def test_the_scripts_name_storage_and_validation_apply_even_under_a_shell(pods):
    own_hook = "import os; os.environ['OWN'] = 'ran'"
    script = f"{NAMED}\nimport os; assert os.environ['OWN'] == 'ran' and not ray.is_initialized()"
    group = await pods.start(
        2,
        files={"train.py": script, "sitecustomize.py": own_hook},
        command=["sh", "-c", "true && python train.py && true"],
    )
    await group.succeed()
    assert await group.get("result") == ["bucket/mine", "subtree", {"score": 22}, {"score": 22}]
    assert (group.shared / "bucket/mine").is_dir()


async def test_the_spec_wins_over_the_scripts_name_and_storage(pods, tmp_path):
    group = await pods.script(NAMED, run_name="theirs", storage_path=str(tmp_path / "runs"))
    await group.succeed()
    assert (await group.get("result"))[:2] == [str(tmp_path / "runs/theirs"), "local"]
    assert "bucket" not in published(group)
    for field in ("name", "storagePath"):
        assert f"the spec's runConfig.{field} wins over the script's" in group.logs()


async def test_the_scripts_storage_wins_over_the_clusters_default(pods, tmp_path):
    group = await pods.script(NAMED, storage_path=str(tmp_path / "runs"), storage_is_default=True)
    await group.succeed()
    assert (await group.get("result"))[:2] == ["bucket/mine", "subtree"]
    assert "storagePath wins" not in group.logs()


@pytest.mark.parametrize("ends_with_pod", [False, True])
async def test_the_default_serves_if_the_scripts_directory_is_not_kept(
    pods, tmp_path, ends_with_pod
):
    for name in ("disk", "volume"):
        (tmp_path / name).mkdir()
    mount = 'mount --bind "$0/disk" "$0/volume" && exec "$@"'
    group = await pods.script(
        NAMED.replace('"bucket", files', repr(f"{tmp_path}/volume/own")),
        wrapper=["unshare", "--mount", "--map-root-user", "sh", "-c", mount, str(tmp_path)],
        storage_path=str(tmp_path / "runs"),
        storage_is_default=True,
        pod_local_mounts=[f"{tmp_path}/volume"] if ends_with_pod else [],
    )
    await group.succeed()
    place = "runs" if ends_with_pod else "volume/own"
    assert (await group.get("result"))[0] == f"{tmp_path}/{place}/mine"
    assert ("kept in the cluster's default storage" in group.logs()) == ends_with_pod


TORCH = """
import helpers, ray.train, torch, torch.distributed as dist
from ray.train.torch import TorchConfig, TorchTrainer

def train():
    rank = ray.train.get_context().get_world_rank()
    torch.manual_seed(rank)
    model = ray.train.torch.prepare_model(torch.nn.Linear(1, 1))
    loader = ray.train.torch.prepare_data_loader(torch.utils.data.DataLoader(range(6), 3))
    helpers.put(f"rank-{rank}", {
        "weight": model.module.weight.item(),
        "batches": [batch.tolist() for batch in loader],
        "devices": [str(device) for device in ray.train.torch.get_devices()],
    })
    options = dist.group.WORLD._get_backend(ray.train.torch.get_device()).options
    return [dist.get_backend(), dist.get_world_size(), options._timeout.seconds]

result = TorchTrainer(
    train,
    torch_config=TorchConfig(timeout_s=77),
    scaling_config=ray.train.ScalingConfig(num_workers=8, use_gpu=True),
).fit()
helpers.put("result", [result.return_value, result.checkpoint, dist.is_initialized()])
"""


async def test_a_torch_script_for_gpus_gets_the_backend_and_devices_of_the_spec(pods, ray_env):
    group = await pods.script(TORCH, env=ray_env, workers_per_pod=2, framework=None)
    await group.succeed()
    assert await group.get("result") == [["gloo", 2, 77], None, False]
    first, second = await group.get("rank-0"), await group.get("rank-1")
    assert (first["batches"], second["batches"]) == ([[0, 2, 4]], [[1, 3, 5]])
    assert first["weight"] == second["weight"]
    assert first["devices"] == second["devices"] == ["cpu"]


DATA = """
import helpers, ray, ray.data, ray.train
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

class Config(ray.train.DataConfig):
    def configure(self, datasets, *args, **kwargs):
        return super().configure({**datasets, "few": datasets["train"].limit(3)}, *args, **kwargs)

def train():
    rank = ray.train.get_context().get_world_rank()
    for name in ("train", "few"):
        rows = [row["id"] for row in ray.train.get_dataset_shard(name).iter_rows()]
        helpers.put(f"{name}-{rank}", rows)

ray.shutdown()
ray.init("auto")
DataParallelTrainer(
    train, datasets={"train": ray.data.range(20)}, dataset_config=Config(["train"])
).fit()
alive = sum(node["Alive"] for node in ray.nodes())
helpers.put("after", [alive, ray.get(ray.remote(lambda: 7).remote())])
"""


async def test_with_start_ray_a_script_has_its_datasets_and_then_the_whole_cluster(pods):
    # Ray's workers would lower their own priority, and starve on a busy machine.
    group = await pods.script(DATA, 2, start_ray=True, env={"RAY_worker_niceness": "0"})
    await group.succeed()
    first, second = await group.get("train-0"), await group.get("train-1")
    assert len(first) == len(second)
    assert sorted(first + second) == list(range(20))
    assert [len(await group.get(f"few-{rank}")) for rank in (0, 1)] == [3, 3]
    assert await group.get("after") == [2, 7]
