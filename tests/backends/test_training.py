"""Functions written for Ray's trainers, each on two pods on two nodes.

The ranks get different rows, so a model that is the same on both was trained by both.
"""

import os

import pytest

from tests.e2e.cluster import ROOT

LIBRARIES = ROOT / ".venv-backends/bin"

PROBLEM = """
import numpy as np
import probe

def sample(seed):
    x = np.random.default_rng(seed).uniform(-1, 1, (2000, 2)).astype(np.float32)
    return x, 3 * np.maximum(x[:, 0], 0) + x[:, 1]

def own_half():
    x, y = sample(probe.rank())
    rows = np.flatnonzero((x[:, 0] > 0) == bool(probe.rank()))[:800]
    return x[rows], y[rows]

def features(x):
    return np.c_[np.maximum(x[:, 0], 0), np.minimum(x[:, 0], 0), x[:, 1]]

def judge(predict):
    x, y = sample(99)
    predictions = np.asarray(predict(x)).ravel()
    unexplained = float(np.mean((predictions - y) ** 2) / np.var(y))
    probe.note(f"model-{probe.rank()}", {"unexplained": unexplained, "says": predictions.tolist()})
"""

XGBOOST = """
import problem, ray.train, xgboost
from ray.train.xgboost import RayTrainReportCallback

def main():
    assert xgboost.collective.get_rank() == ray.train.get_context().get_world_rank()
    data = xgboost.DMatrix(*problem.own_half())
    booster = xgboost.train(
        {}, data, 20, evals=[(data, "train")], callbacks=[RayTrainReportCallback()]
    )
    problem.judge(lambda x: booster.predict(xgboost.DMatrix(x)))
"""

LIGHTGBM = """
import lightgbm, problem, ray.train.lightgbm

def main():
    params = {"tree_learner": "data", "pre_partition": True, "learning_rate": 0.3}
    # LightGBM bins each feature by one rank's rows, so it needs rows that are alike.
    x, y = problem.sample(ray.train.get_context().get_world_rank())
    data = lightgbm.Dataset(x, y)
    booster = lightgbm.train(
        params | ray.train.lightgbm.get_network_params(),
        data,
        20,
        valid_sets=[data],
        valid_names=["train"],
        callbacks=[ray.train.lightgbm.RayTrainReportCallback()],
    )
    problem.judge(booster.predict)
"""

TENSORFLOW = """
import problem, ray.train.tensorflow, tensorflow as tf
from ray.train.tensorflow.keras import ReportCheckpointCallback

def main():
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    # Each rank draws its own first weights, so they agree only if rank 0's reach the other.
    tf.keras.utils.set_random_seed(ray.train.get_context().get_world_rank())
    with strategy.scope():
        model = tf.keras.Sequential([tf.keras.layers.Dense(1, input_shape=(3,))])
        model.compile(tf.keras.optimizers.SGD(0.3), "mse")
    x, y = problem.own_half()
    rows = tf.data.Dataset.from_tensor_slices((problem.features(x), y)).batch(64)
    shard = ray.train.tensorflow.prepare_dataset_shard(rows)
    model.fit(shard, epochs=8, verbose=0, callbacks=[ReportCheckpointCallback()])
    problem.judge(lambda x: model(problem.features(x)))
"""

JAX = """
import jax, numpy as np, problem, ray.train
from jax.sharding import NamedSharding, PartitionSpec

@jax.jit
def step(weights, x, y):
    loss, gradient = jax.value_and_grad(lambda w: ((x @ w - y) ** 2).mean())(weights)
    return weights - 0.5 * gradient, loss

def main():
    assert jax.process_index() == ray.train.get_context().get_world_rank()
    by_rows = NamedSharding(jax.sharding.Mesh(jax.devices(), "rows"), PartitionSpec("rows"))
    x, y = problem.own_half()
    x, y = (jax.make_array_from_process_local_data(by_rows, a) for a in (problem.features(x), y))
    weights = np.zeros(3, np.float32)
    for _ in range(60):
        weights, loss = step(weights, x, y)
        ray.train.report({"loss": float(loss)})
    problem.judge(lambda x: problem.features(x) @ np.asarray(weights))
"""


def submit(jobs, framework, code):
    assert LIBRARIES.exists(), "run these tests with hack/test-backends"
    return jobs.submit(
        code=code,
        workers=2,
        image=None,
        env=[{"name": "PATH", "value": f"{LIBRARIES}:{os.defpath}"}],
        files={"problem.py": PROBLEM},
        backendConfig={"framework": framework},
        scalingConfig={"placementStrategy": "STRICT_SPREAD"},
        runConfig={"storagePath": "/shared/runs"},
    )


def assert_one_good_model(jobs):
    first, second = (jobs.note(f"model-{rank}") for rank in (0, 1))
    assert first["says"] == second["says"]
    assert first["unexplained"] < 0.02


@pytest.mark.parametrize(
    ("framework", "code", "metric", "saved"),
    [
        pytest.param("xgboost", XGBOOST, "train-rmse", "model.ubj", id="xgboost"),
        pytest.param("lightgbm", LIGHTGBM, "train-l2", "model.txt", id="lightgbm"),
        pytest.param("tensorflow", TENSORFLOW, "loss", "model.keras", id="tensorflow"),
        pytest.param("jax", JAX, "loss", None, id="jax"),
    ],
)
def test_two_ranks_with_different_data_learn_one_model(jobs, framework, code, metric, saved):
    status = submit(jobs, framework, code).wait(state="Finished", timeout=280)
    assert_one_good_model(jobs)
    assert float(status["metrics"][metric]) < 0.1
    if saved:
        checkpoint = jobs.shared / status["checkpoint"]["path"].removeprefix("/shared/")
        assert saved in os.listdir(checkpoint)


def test_a_rank_that_fails_while_the_other_is_in_xgboost_is_the_root_cause(jobs):
    code = """
import probe, problem, xgboost

def main():
    if probe.rank() == 1:
        raise ValueError("no such column")
    xgboost.train({}, xgboost.DMatrix(*problem.own_half()))
"""
    status = submit(jobs, "xgboost", code).wait(state="Errored")
    assert status["lastFailure"]["rank"] == 1
    assert "ValueError: no such column" in status["message"]
