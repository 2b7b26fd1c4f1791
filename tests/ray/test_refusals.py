"""What cannot work ends the job for good, with a message that names it."""

CALLS = """
import helpers, ray, ray.air.session, ray.data, ray.train, ray.tune
from ray.train.data_parallel_trainer import DataParallelTrainer as V1Trainer
from trainshed.errors import PermanentError

def main(config):
    said = {}
    for call in config["calls"]:
        try:
            eval(call)
        except PermanentError as error:
            said[call] = str(error)
    helpers.put("said", said)
    ray.data.range(3)
"""

REFUSED_CALLS = {
    "ray.put(1)": "spec.startRay",
    "ray.remote(lambda: 1).remote()": "spec.startRay",
    "ray.remote(type('Actor', (), {})).remote()": "spec.startRay",
    "ray.util.placement_group([{'CPU': 1}])": "spec.startRay",
    "ray.cluster_resources()": "ray.cluster_resources(): set spec.startRay",
    "ray.get_runtime_context().get_node_id()": "get_node_id: set spec.startRay",
    "ray.data.from_items([1])": "spec.startRay",
    "ray.init(runtime_env={'pip': ['emoji']})": "'pip' in ray.init(runtime_env)",
    "ray.init(runtime_env={'working_dir': '/elsewhere'})": "'working_dir'",
    "ray.tune.Tuner(print)": "Ray Tune",
    "ray.tune.run(print)": "Ray Tune",
    "ray.air.session.report({})": "v1 API",
    "V1Trainer.fit(None)": "v1 API",
}


async def test_calls_that_need_more_than_the_job_has(pods, ray_env):
    calls = [*REFUSED_CALLS, "ray.init(runtime_env={'working_dir': '.'})", "ray.get_gpu_ids()"]
    group = await pods.function(CALLS, env=ray_env, train_loop_config={"calls": calls})
    [state] = await group.run()
    assert (state.failure.reason, state.failure.permanent) == ("RayNotStarted", True), group.logs()
    said = await group.get("said")
    assert said.keys() == REFUSED_CALLS.keys()
    for call, expected in REFUSED_CALLS.items():
        assert expected in said[call]


TRAINERS = """
import helpers, ray.train
from ray.train import FailureConfig, RunConfig
from ray.train.backend import Backend, BackendConfig
from ray.train.v2._internal.execution.callback import ControllerCallback
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

class Tracker(Backend): ...

class TrackerConfig(BackendConfig):
    backend_cls = Tracker

class Overseer(ControllerCallback):
    def after_controller_start(self, train_run_context): ...

def fit(function=lambda: None, **options):
    DataParallelTrainer(function, **options).fit()

try:
    exec((helpers.SHARED / "case").read_text())
except Exception:
    pass
"""

REFUSED_TRAINERS = {
    "fit(); fit()": "a second fit()",
    "fit(lambda a, b: None)": "the config or nothing",
    "fit(backend_config=TrackerConfig())": "the Ray Backend Tracker",
    "fit(run_config=RunConfig(callbacks=[Overseer()]))": "after_controller_start",
    "fit(run_config=RunConfig(worker_runtime_env={'pip': ['emoji']}))": "'pip' in RunConfig",
    "fit(run_config=RunConfig(failure_config=FailureConfig(preemption_grace_s=5)))": "_grace_s",
    "fit(datasets={'train': lambda: None})": "spec.startRay",
    "ray.train.report({}); fit()": "before fit()",
}


async def test_trainers_that_cannot_run_even_if_the_script_catches_errors(pods):
    group = await pods.script(TRAINERS, framework=None)
    for attempt, (case, expected) in enumerate(REFUSED_TRAINERS.items(), 1):
        (group.shared / "case").write_text(case)
        [state] = await group.run(attempt)
        assert state.failure, case
        assert state.failure.permanent, group.logs()
        assert expected in state.failure.summary


ASKS_FOR_CONTEXT = "import ray.train\ndef main(): ray.train.get_context()"


async def test_switching_v2_off_is_refused(pods):
    group = await pods.function(ASKS_FOR_CONTEXT, env={"RAY_TRAIN_V2_ENABLED": "0"})
    [state] = await group.run()
    assert state.failure.permanent
    assert "RAY_TRAIN_V2_ENABLED" in state.failure.summary


def ray_numbered(version, directory):
    """Variables under which the installed Ray takes itself for another version."""
    (directory / "sitecustomize.py").write_text(
        "import sys, types\n"
        "module = sys.modules['ray._version'] = types.ModuleType('ray._version')\n"
        f"module.version, module.commit = {version!r}, ''\n"
    )
    return {"PYTHONPATH": str(directory)}


async def test_a_ray_that_is_too_old_is_refused(pods, tmp_path):
    group = await pods.function(ASKS_FOR_CONTEXT, env=ray_numbered("2.9.3", tmp_path))
    [state] = await group.run()
    assert state.failure.permanent
    assert "Ray Train 2.9.3" in state.failure.summary
    assert "Ray 2.51 or newer" in state.failure.summary


async def test_an_untested_ray_runs_with_a_note(pods, tmp_path):
    group = await pods.function(ASKS_FOR_CONTEXT, env=ray_numbered("2.100.0", tmp_path))
    await group.succeed()
    assert "Ray 2.100.0 is untested" in group.logs()
    [warning] = (await group.ended())[0].steps.warnings
    assert "Ray 2.100.0 is untested" in warning


async def test_the_status_names_a_part_of_ray_that_has_gone(pods):
    source = """
        import ray.train._checkpoint as module
        from trainshed.integrations.ray import patches

        def main():
            del module.Checkpoint._get_temp_dirname
            patches.BY_MODULE[module.__name__](module)
    """
    [state] = await (await pods.function(source)).run()
    [warning] = state.steps.warnings
    assert "has no _get_temp_dirname" in warning
