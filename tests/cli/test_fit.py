"""`fit(trainer)` on a real cluster. Each caller is a script, as a user's is."""

import json
import signal
import subprocess
import sys
import textwrap

import pytest

from tests.e2e.cluster import BARE_IMAGE, Job, wait_until

PRELUDE = """
import json, pathlib, sys, tempfile, time
import ray, ray.train
from ray.train import CheckpointConfig, FailureConfig, RunConfig, ScalingConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from trainshed_client import fit

NAMESPACE, SHARED, POD_TEMPLATE = json.loads(sys.argv[1])

def workers(count):
    return ScalingConfig(num_workers=count, resources_per_worker={"CPU": 0.1})

def submit(trainer, **options):
    spec = {"podTemplate": POD_TEMPLATE}
    return fit(trainer, name="job", namespace=NAMESPACE, spec=spec, **options)

def tell(**facts):
    pathlib.Path("facts.json").write_text(json.dumps(facts | {"ray": ray.is_initialized()}))
"""


class Caller:
    def __init__(self, jobs, directory):
        self._jobs, self.directory = jobs, directory
        self.process = None

    def start(self, code):
        (self.directory / "main.py").write_text(PRELUDE + textwrap.dedent(code))
        template = self._jobs.manifest()["spec"]["podTemplate"]
        facts = json.dumps([self._jobs.name, str(self._jobs.shared), template])
        with open(self.directory / "log", "w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "main.py", facts], cwd=self.directory, stdout=log, stderr=log
            )

    @property
    def log(self):
        return (self.directory / "log").read_text()

    def run(self, code):
        """What the script passed to `tell`."""
        self.start(code)
        assert self.process.wait() == 0, self.log
        return json.loads((self.directory / "facts.json").read_text())


@pytest.fixture
def caller(jobs, tmp_path):
    made = Caller(jobs, tmp_path)
    yield made
    made.process.kill()
    made.process.wait()


def test_a_torch_trainer_restarts_and_returns_rays_result(caller, jobs):
    (caller.directory / "nets").mkdir()
    (caller.directory / "nets/sizes.py").write_text("WIDTH = 3\n")
    (caller.directory / "nets/linear.py").write_text(
        "import torch\nfrom . import sizes\n\ndef make():\n"
        "    return torch.nn.Linear(sizes.WIDTH, 1)\n"
    )
    facts = caller.run("""
        import datetime, numpy, torch
        from ray.train.torch import TorchConfig, TorchTrainer, prepare_model

        class Note(ray.train.UserCallback):
            def after_report(self, run_context, metrics, checkpoint):
                print("callback saw", len(metrics), "ranks")

        def make_function(rate):
            def train(config):
                from nets import linear

                model = prepare_model(linear.make())
                optimizer = torch.optim.SGD(model.parameters(), lr=rate)
                rank, first = ray.train.get_context().get_world_rank(), 0
                if checkpoint := ray.train.get_checkpoint():
                    with checkpoint.as_directory() as directory:
                        weights, first = torch.load(f"{directory}/state.pt")
                    model.load_state_dict(weights)
                for epoch in range(first + 1, 5):
                    loss = (model(torch.from_numpy(config["x"])) - 1).square().mean()
                    optimizer.zero_grad()
                    loss.backward()
                    optimizer.step()
                    with tempfile.TemporaryDirectory() as directory:
                        torch.save((model.state_dict(), epoch), f"{directory}/state.pt")
                        saved = ray.train.Checkpoint.from_directory(directory)
                        metrics = {"epoch": epoch, "loss": loss.item(), "more": {"tag": "007"}}
                        ray.train.report(metrics, saved if rank == 0 else None)
                    if epoch == 2 and rank == 1:
                        raise OSError("once")
                return {"first": first, "year": config["day"].year, "long": "é" * 5000}
            return train

        result = submit(TorchTrainer(
            make_function(0.3),
            train_loop_config={"x": numpy.eye(3, dtype="f"), "day": datetime.date(2020, 1, 1)},
            torch_config=TorchConfig(timeout_s=200),
            scaling_config=workers(2),
            run_config=RunConfig(
                name="exp",
                storage_path="/shared/runs",
                failure_config=FailureConfig(max_failures=1),
                checkpoint_config=CheckpointConfig(2, "loss", "min"),
                callbacks=[Note()],
            ),
        ), storage_mount=f"{SHARED}/runs")
        with result.checkpoint.as_directory() as directory:
            saved_epoch = torch.load(f"{directory}/state.pt")[1]
        tell(
            is_rays=type(result) is ray.train.Result,
            metrics=result.metrics,
            kept=list(result.metrics_dataframe["epoch"]),
            best_is_latest=result.get_best_checkpoint("loss", "min").path == result.checkpoint.path,
            saved_epoch=saved_epoch,
            path=result.path,
            returned=result.return_value,
        )
    """)
    assert type(facts["metrics"].pop("loss")) is float
    assert facts == {
        "is_rays": True,
        "metrics": {"epoch": 4, "more": {"tag": "007"}},
        "kept": [3, 4],
        "best_is_latest": True,
        "saved_epoch": 4,
        "path": f"{jobs.shared}/runs/exp",
        "returned": {"first": 2, "year": 2020, "long": "é" * 5000},
        "ray": False,
    }
    assert "[rank 0] callback saw 2 ranks" in caller.log
    assert "trainshed-result" not in caller.log
    assert "wins over" not in caller.log
    assert Job(jobs, "job").status["attempt"] == 2


def test_a_workers_error_is_raised_as_ray_raises_it(caller):
    facts = caller.run("""
        def train():
            if ray.train.get_context().get_world_rank() == 1:
                raise ValueError("bad batch")
            time.sleep(600)

        try:
            submit(DataParallelTrainer(train, scaling_config=workers(2)))
        except ray.train.WorkerGroupError as error:
            tell(text=str(error), causes={r: repr(e) for r, e in error.worker_failures.items()})
    """)
    assert facts["causes"] == {"1": "ValueError('bad batch')"}
    assert 'in train\n    raise ValueError("bad batch")' in facts["text"]


@pytest.mark.parametrize(
    ("pretence", "words"),
    [
        ("platform.python_version = lambda: '3.9.1'", ["Python 3.9.1", "has Python 3."]),
        ("", ["cannot import ray.train", "use an image with ray[train]=="]),
    ],
    ids=["another Python", "no Ray"],
)
def test_an_unfit_image_is_named_and_not_retried(caller, jobs, pretence, words):
    facts = caller.run(f"""
        import platform
        {pretence}
        endless = RunConfig(failure_config=FailureConfig(max_failures=-1))
        trainer = DataParallelTrainer(lambda: None, scaling_config=workers(1), run_config=endless)
        try:
            submit(trainer, image={BARE_IMAGE!r})
        except ray.train.TrainingFailedError as error:
            tell(text=str(error))
    """)
    assert all(word in facts["text"] for word in words), facts
    assert Job(jobs, "job").status["attempt"] == 1


def test_ctrl_c_aborts_the_job(caller, jobs):
    caller.start("""
        def train():
            print("training")
            time.sleep(600)

        try:
            submit(DataParallelTrainer(train, scaling_config=workers(1)))
        except KeyboardInterrupt:  # left uncaught, it ends a script that imports Ray with 1
            sys.exit(130)
    """)
    wait_until(lambda: "[rank 0] training" in caller.log, lambda: caller.log)
    caller.process.send_signal(signal.SIGINT)
    assert caller.process.wait() == 130, caller.log
    Job(jobs, "job").wait(state="Aborted")


def test_datasets_are_made_on_the_jobs_own_cluster(caller):
    facts = caller.run("""
        import ray.data

        def train():
            return sum(row["id"] for row in ray.train.get_dataset_shard("train").iter_rows())

        datasets = {"train": lambda: ray.data.range(10)}
        result = submit(DataParallelTrainer(train, scaling_config=workers(1), datasets=datasets))
        tell(total=result.return_value, path=result.path)
    """)
    assert facts == {"total": 45, "path": None, "ray": False}


def test_a_secret_env_var_arrives_by_a_secret(caller, jobs):
    facts = caller.run("""
        import os

        run = RunConfig(worker_runtime_env={"env_vars": {"HF_TOKEN": "v4lue-$$", "LR": "0.1"}})

        def train():
            return [os.environ["HF_TOKEN"][::-1], os.environ["LR"]]

        result = submit(DataParallelTrainer(train, scaling_config=workers(1), run_config=run))
        tell(returned=result.return_value)
    """)
    assert facts["returned"] == ["$$-eul4v", "0.1"]
    (variable,) = Job(jobs, "job").get()["spec"]["env"]
    assert variable["valueFrom"]["secretKeyRef"]["key"] == "HF_TOKEN"
