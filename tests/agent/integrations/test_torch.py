"""Real gloo process groups. Importing torch is slow, so each test checks several things."""

import os
import signal

from trainshed.backends import TorchConfig
from trainshed.runtime import local_run


async def test_a_function_gets_a_process_group_and_only_the_cause_is_blamed(pods):
    group = await pods.function(
        """
        import os, helpers, torch, torch.distributed as dist
        def main():
            rank = dist.get_rank()
            total = torch.tensor([rank + 1])
            dist.all_reduce(total)
            if (helpers.SHARED / "second").exists():
                return
            device = os.environ["ACCELERATE_TORCH_DEVICE"]
            helpers.put(f"seen-{rank}", [total.item(), dist.get_backend(), device])
            if rank == 1:
                helpers.get("seen-0")
                raise ValueError("bad batch")
            dist.all_reduce(total)
        """,
        2,
        framework=None,
    )
    bystander, culprit = (state.failure for state in await group.run())
    assert await group.get("seen-0") == await group.get("seen-1") == [3, "gloo", "cpu"]
    assert (culprit.summary, culprit.collateral) == ("raised ValueError: bad batch", False)
    assert bystander.collateral, bystander

    group.put("second")
    await group.succeed(attempt=2)


async def test_a_torchrun_script_makes_its_own_group_over_ipv6(pods):
    script = """
        import os, helpers, torch.distributed as dist
        assert not dist.is_initialized() and dist.is_torchelastic_launched()
        dist.init_process_group("gloo")
        dist.barrier()
        helpers.put(f"pid-{dist.get_rank()}", os.getpid())
        if dist.get_rank() == 0:
            helpers.get("never")
        dist.barrier()
    """
    command = ["torchrun", "--nproc-per-node", "8", "train.py"]
    group = await pods.start(2, host="::1", files={"train.py": script}, command=command)
    group.order_run()
    await group.get("pid-1")
    os.kill(await group.get("pid-0"), signal.SIGKILL)
    culprit, bystander = (state.failure for state in await group.ended())
    assert (culprit.summary, culprit.collateral) == ("was killed by SIGKILL", False)
    assert bystander.collateral, bystander
    assert "spec wins over the launcher's flags: --nproc-per-node 8" in group[0].log()


async def test_a_wrapped_torchrun_finds_its_peers(pods):
    script = """
        import helpers, trainshed, torch.distributed as dist
        dist.init_process_group("gloo")
        dist.barrier()
        rank = trainshed.get_context().get_world_rank()
        helpers.put(f"rank-{rank}", [dist.get_rank(), dist.get_world_size()])
        dist.destroy_process_group()
    """
    command = ["sh", "-c", "torchrun train.py"]
    group = await pods.start(2, files={"train.py": script}, command=command, launch="PerPod")
    await group.succeed()
    assert [await group.get("rank-0"), await group.get("rank-1")] == [[0, 2], [1, 2]]


async def test_gpus_with_a_cpu_build_of_torch_are_a_permanent_failure(pods):
    group = await pods.function("def main(): pass", framework="torch", gpus_per_worker=1)
    [state] = await group.run()
    assert (state.failure.reason, state.failure.permanent) == ("BackendUnavailable", True)
    assert "nccl" in state.failure.summary


def test_a_worker_defaults_to_the_first_gpu_of_its_share():
    assert [TorchConfig(gpus_per_worker=1).device(rank) for rank in (0, 1)] == ["cuda:0", "cuda:1"]
    assert [TorchConfig(gpus_per_worker=4).device(rank) for rank in (0, 1)] == ["cuda:0", "cuda:4"]


async def test_freeing_a_ddp_model_does_not_deadlock_with_a_collective_that_is_ending(pods):
    script = """
        import helpers, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
        if dist.get_rank() == 0:
            dist.all_reduce(torch.ones(1), async_op=True)  # gloo's thread will free the tensor
            dist.destroy_process_group()
            helpers.put("freeing", True)
            del model
        else:
            helpers.get("freeing")
            dist.all_reduce(torch.ones(1))
            dist.destroy_process_group()
    """
    group = await pods.start(2, files={"train.py": script}, command=["python", "train.py"])
    await group.succeed()


async def test_in_a_local_run_the_store_is_on_loopback_under_a_shell_too(pods):
    script = """
        import os, helpers, psutil, torch.distributed as dist
        dist.init_process_group("gloo")
        port = int(os.environ["MASTER_PORT"])
        listening = [c.laddr for c in psutil.Process().net_connections() if c.status == "LISTEN"]
        helpers.put("store", [address.ip for address in listening if address.port == port])
        dist.destroy_process_group()
    """
    command = ["sh", "-c", "python train.py"]
    group = await pods.start(files={"train.py": script}, command=command, env=local_run.VARIABLES)
    await group.succeed()
    assert await group.get("store") == ["127.0.0.1"]
