"""Real torch, Accelerate and Lightning under real agents: each forms the job's world or is refused.

A pod's address is 127.0.0.2 here, so that a program's `localhost` is not rank 0's.
"""

import pytest

from tests.agent import harness
from tests.agent.conftest import pods
from trainshed.launchers import command_line

__all__ = ["pods"]

WORLD = """
import os, sys, helpers, torch, torch.distributed as dist

def meet(name="world", **options):
    dist.init_process_group("gloo", **options)
    total = torch.ones(1)
    dist.all_reduce(total)
    seen = {"size": int(total), "host": os.environ.get("MASTER_ADDR"), "args": sys.argv[1:]}
    helpers.put(f"{name}-{dist.get_rank()}", seen)
    dist.barrier()
    dist.destroy_process_group()
"""
SPAWNS = """
    import os, torch.multiprocessing as mp, world

    def main(rank):
        os.environ.update(MASTER_ADDR="localhost")
        assert os.environ.get("WORLD_SIZE") != "1"
        world.meet(rank=rank, world_size=2)

    if __name__ == "__main__":
        mp.spawn(main, nprocs=2)
"""
LIGHTNING = """
    import helpers, lightning, torch

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = torch.nn.Linear(1, 1)
        def forward(self, x):
            return x
        def training_step(self, x):
            return self.net(x).pow(2).mean()
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    def trainer(**options):
        return lightning.Trainer(max_epochs=1, barebones=True, **options)

    rows = torch.utils.data.DataLoader(torch.arange(4.0).view(4, 1))
    alone = len(trainer().predict(Model(), rows))
    model, fitter = Model(), trainer({})
    fitter.fit(model, rows)
    weight = model.net.weight.item()
    seen = [fitter.world_size, fitter.global_step, alone, weight]
    helpers.put(f"fit-{{fitter.global_rank}}", seen)
"""
ACCELERATE = """
    import os, accelerate, helpers, torch

    accelerator = accelerate.Accelerator()
    model = torch.nn.Linear(1, 1)
    model, _ = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.1))
    seen = [accelerator.num_processes, accelerator.mixed_precision, type(model).__name__]
    helpers.put(f"accelerator-{accelerator.process_index}", seen)
    accelerator.wait_for_everyone()
"""
VARIABLES = """
    import os, sys, helpers
    helpers.put(f"{sys.argv[1]}-{os.environ['RANK']}", dict(os.environ))
"""
FSDP = """
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
fsdp_config: {fsdp_version: 2, fsdp_offload_params: true}
gpu_ids: 4,5
main_process_ip: elsewhere
main_process_port: 1
machine_rank: 1
mixed_precision: bf16
num_machines: 2
num_processes: 16
"""


def start(pods, source, count=2, script=None, files=None, **options):
    files = {"world.py": WORLD, "train.py": source} | (files or {})
    command = ["bash", "-ec", script] if script else ["python", "train.py"]
    options = {"command": command, "host": "127.0.0.2"} | options
    return pods.start(count, files=files, **options)


async def sizes(group, count=2, name="world"):
    return [(await group.get(f"{name}-{rank}"))["size"] for rank in range(count)]


async def refusal(group, reason="WorldMismatch"):
    group.order_run()

    def failures():
        return [s.failure for agent in group.agents for s in agent.operator.states if s.failure]

    await harness.until(failures, group.logs)
    group.order_stop()
    assert not any(state.succeeded for state in await group.ended()), group.logs()
    [failure, *_] = [failure for failure in failures() if not failure.collateral]
    assert (failure.reason, failure.permanent) == (reason, True), group.logs()
    assert not failure.summary.endswith("..."), "the remedy is cut off"
    return failure.summary


async def test_a_group_with_another_address_is_joined_up(pods):
    source = """
        import os, world
        os.environ.update(MASTER_ADDR="no-such-host", MASTER_PORT=str(1 + int(os.environ["RANK"])))
        world.meet()
    """
    await (group := await start(pods, source)).succeed()
    assert await group.get("world-1") == {"size": 2, "host": "127.0.0.2", "args": []}


@pytest.mark.parametrize("url", ["tcp://no-such-host:{port}", "file://{cwd}/store"])
async def test_so_is_one_with_another_init_method(pods, url):
    source = f"""
        import os, world
        url = {url!r}.format(port=os.environ["MASTER_PORT"], cwd=os.getcwd())
        world.meet(init_method=url, rank=int(os.environ["RANK"]), world_size=2)
    """
    await (group := await start(pods, source)).succeed()
    assert await sizes(group) == [2, 2]


ALONE = """
    import world
    try:
        world.meet(rank=0, world_size=1, store=world.dist.HashStore())
    except Exception:
        pass
"""


async def test_a_world_in_each_worker_is_refused_even_if_the_error_is_swallowed(pods):
    assert "as rank 0 of 1, in a job of 2 workers" in await refusal(await start(pods, ALONE))


async def test_workers_may_be_told_to_work_alone(pods):
    await (group := await start(pods, ALONE, env={"TRAINSHED_ONE_WORLD": "0"})).succeed()
    assert await sizes(group, 1) == [1]


async def test_after_the_jobs_world_a_worker_may_have_its_own_but_not_train_in_it(pods):
    source = """
        import helpers, torch, torch.distributed as dist, world
        world.meet()
        dist.init_process_group("gloo", rank=0, world_size=1, store=dist.HashStore())
        helpers.put("exported")
        torch.optim.SGD([torch.zeros(1, requires_grad=True)]).step()
    """
    assert "rank 0 of 1" in await refusal(group := await start(pods, source))
    assert await group.get("exported")


async def test_workers_that_each_spawn_a_world_are_refused(pods):
    assert "set launch: PerPod" in await refusal(await start(pods, SPAWNS))


@pytest.mark.parametrize("options", [{}, {"launch": "PerPod", "workers_per_pod": 2}])
async def test_a_program_spawns_its_world_in_one_pod(pods, options):
    await (group := await start(pods, SPAWNS, 1, **options)).succeed()
    assert await sizes(group) == [2, 2]


async def test_programs_in_a_row_do_not_meet_each_others_stores(pods):
    source = """
        import os, sys, helpers, world, torch.distributed as dist
        stage, rank = sys.argv[1], os.environ["RANK"]
        helpers.put(f"about-{stage}-{rank}")
        if stage == "first":
            dist.init_process_group("gloo")
            dist.barrier()
            if rank == "0":
                helpers.get("about-second-1")
        else:
            world.meet(stage)
    """
    script = "python train.py first; python train.py second; torchrun train.py third; true"
    await (group := await start(pods, source, script=script)).succeed()
    assert await sizes(group, name="second") == await sizes(group, name="third") == [2, 2]


async def test_a_group_that_one_worker_never_comes_to_is_refused(pods):
    script = "if [ $RANK = 0 ]; then torchrun --standalone train.py; fi"
    waiting, _ = await (await start(pods, "import world; world.meet()", script=script)).run()
    assert (waiting.failure.reason, waiting.failure.permanent) == ("WorldMismatch", True)
    remedy = "TRAINSHED_ONE_WORLD=0 WORLD_SIZE=1 python"
    assert remedy in waiting.failure.summary
    script = script.replace("torchrun --standalone", remedy)
    await (group := await start(pods, "import world; world.meet()", script=script)).succeed()
    assert await sizes(group, 1) == [1]


@pytest.mark.parametrize(
    ("script", "count", "options", "size"),
    [
        ("torchrun --standalone --nproc_per_node 8 train.py", 2, {"workers_per_pod": 2}, 4),
        ("python -m deepspeed.launcher.runner train.py", 1, {"workers_per_pod": 2}, 2),
        ("accelerate launch --num_processes $WORLD_SIZE train.py", 1, {"workers_per_pod": 2}, 2),
        ("torchrun --nproc_per_node gpu train.py", 1, {"launch": "PerWorker"}, 2),
    ],
)
async def test_a_launcher_that_stands_for_a_pod_starts_its_ranks(
    pods, script, count, options, size
):
    gpus = 1 if "workers_per_pod" in options else 2
    options = {"launch": "PerPod", "gpus_per_worker": gpus} | options
    group = await start(pods, "import world; world.meet()", count, script, **options)
    await group.succeed()
    assert await sizes(group, size) == [size] * size
    assert (await group.get("world-1"))["args"] == ["--local_rank=1"] * ("deepspeed" in script)


@pytest.mark.parametrize(
    ("arguments", "count", "options"),
    [
        ("", 2, {}),
        ("devices=1, num_nodes=1", 1, {"workers_per_pod": 2}),
        ("devices=8, strategy='ddp_spawn'", 2, {}),
        ("devices=2", 1, {}),
        ("devices=2", 1, {"launch": "PerPod", "workers_per_pod": 2}),
        ("", 2, {"launch": "PerPod"}),
    ],
)
async def test_lightning_trains_one_model_and_may_predict_alone(pods, arguments, count, options):
    await (group := await start(pods, LIGHTNING.format(arguments), count, **options)).succeed()
    first, second = await group.get("fit-0"), await group.get("fit-1")
    assert first[:3] == [2, 2, 4]
    assert first == second


async def test_lightning_with_a_strategy_for_one_device_is_refused(pods):
    source = LIGHTNING.format("strategy=lightning.pytorch.strategies.SingleDeviceStrategy()")
    assert 'strategy="ddp", devices=1 and num_nodes=2' in await refusal(await start(pods, source))


async def test_a_fabric_for_one_device_is_refused(pods):
    source = """
        import lightning, torch
        lightning.Fabric().backward(torch.ones(1, requires_grad=True).sum())
    """
    assert "its Fabric has a world of 1" in await refusal(await start(pods, source))


@pytest.mark.parametrize(
    ("command", "precision"),
    [
        ("python train.py", "no"),
        ("accelerate launch --multi_gpu --num_processes 8 --mixed_precision bf16 train.py", "bf16"),
    ],
)
async def test_accelerate_forms_one_world_on_cpus(pods, command, precision):
    await (group := await start(pods, ACCELERATE, command=command.split())).succeed()
    assert await group.get("accelerator-1") == [2, precision, "DistributedDataParallel"]


async def test_an_accelerator_that_nothing_gives_a_rank_is_refused(pods):
    source = ACCELERATE.replace("Accelerator()", "Accelerator(cpu=True)")
    group = await start(pods, source, 1, launch="PerPod", workers_per_pod=2)
    assert "Remove launch: PerPod" in await refusal(group)


async def test_accelerates_settings_hold_and_its_shape_does_not(pods):
    script = """
        accelerate-launch --config_file fsdp.yaml --dynamo_backend eager train.py given
        HF_HOME=home python -m accelerate.commands.launch --mixed_precision no train.py default
    """
    files = {"fsdp.yaml": FSDP, "home/accelerate/default_config.yaml": FSDP}
    await (group := await start(pods, VARIABLES, 1, script, files, workers_per_pod=2)).succeed()
    given, default = await group.get("given-1"), await group.get("default-1")
    both = {
        "ACCELERATE_USE_FSDP": "true",
        "FSDP_VERSION": "2",
        "FSDP_OFFLOAD_PARAMS": "true",
        "MASTER_ADDR": "127.0.0.2",
        "WORLD_SIZE": "2",
        "CUDA_VISIBLE_DEVICES": None,
    }
    assert {name: given.get(name) for name in both} == both
    assert {name: default.get(name) for name in both} == both
    assert [seen["ACCELERATE_MIXED_PRECISION"] for seen in (given, default)] == ["bf16", "no"]
    assert given["ACCELERATE_DYNAMO_BACKEND"] == "EAGER"


async def test_accelerates_default_config_needs_a_size(pods):
    files = {"home/accelerate/default_config.yaml": FSDP}
    script = "HF_HOME=home accelerate launch train.py x"
    group = await start(pods, VARIABLES, 1, script, files, has_size=False)
    assert "numWorkers to 16" in await refusal(group, "SizeNotSet")


async def test_a_transformers_trainer_that_is_not_told_of_the_cpu_trains_one_model(pods):
    source = """
        import helpers, torch, transformers

        class Model(torch.nn.Linear):
            def forward(self, x):
                return {"loss": super().forward(x).pow(2).mean()}

        model = Model(1, 1)
        args = transformers.TrainingArguments("out", per_device_train_batch_size=1, max_steps=2)
        rows = [{"x": torch.tensor([x])} for x in (1.0, 2.0, 3.0, 4.0)]
        transformers.Trainer(model, args, train_dataset=rows).train()
        helpers.put(f"fit-{args.process_index}", [args.world_size, model.weight.item()])
    """
    await (group := await start(pods, source)).succeed()
    first, second = await group.get("fit-0"), await group.get("fit-1")
    assert (first[0], first) == (2, second)


def test_accelerates_switches_are_known():
    from accelerate.commands import launch

    actions = [
        action for action in launch.launch_command_parser()._actions if action.dest != "help"
    ]
    for action in actions:
        for flag in action.option_strings:
            words = [flag] if action.nargs == 0 else [flag, "1"]
            assert command_line.read(["accelerate", "launch", *words, "a.py"]).target == "a.py", (
                flag
            )
