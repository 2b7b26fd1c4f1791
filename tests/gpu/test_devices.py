"""The check before the program, device placement, and warm restarts."""

import os
import pathlib
import signal

import pytest

from trainshed.agent.process import processes
from trainshed.protocol import gpus


def holds_a_gpu(pid):
    """A CUDA context maps that device into its process."""
    return "/dev/nvidia-uvm" in pathlib.Path(f"/proc/{pid}/maps").read_text()


async def test_the_check_passes_once_and_a_function_gets_the_gpu(start):
    group = await start(train_loop="functions:place", framework="torch")
    await group.succeed()
    assert await group.get("placed-0") == ["nccl", ["cuda:0"], 1]
    await group.succeed(attempt=2)
    assert group.logs().count("the GPUs work: 1 of ") == 1
    assert group[0].operator.states[-1].preparation.warning is None
    assert not holds_a_gpu(group[0].process.pid)


async def test_a_missing_gpu_is_named(start):
    group = await start(grant="2 nvidia.com/gpu", train_loop="functions:place", framework="torch")
    [state] = await group.run()
    assert state.failure.reason == gpus.UNSUPPORTED
    assert "was given 2 GPUs, and sees 1" in state.failure.summary


@pytest.mark.parametrize(
    ("resource", "backend"), [("nvidia.com/gpu.shared", "nccl"), ("nvidia.com/mig-1g.5gb", "gloo")]
)
async def test_two_pods_on_one_host_and_one_gpu_form_a_world(start, resource, backend):
    options = {"grant": f"1 {resource}", "env": {gpus.HOST_NETWORK_VARIABLE: "1"}}
    group = await start(2, train_loop="functions:place", framework="torch", **options)
    await group.succeed()
    for rank in (0, 1):
        assert await group.get(f"placed-{rank}") == [backend, ["cuda:0"], 2]


async def test_a_graph_is_compiled(start):
    group = await start(train_loop="functions:compile_a_graph", framework="torch")
    await group.succeed()
    assert await group.get("compiled") == ["cuda", 148]


async def test_a_standby_holds_no_gpu_and_then_trains_on_it(start):
    group = await start(command=["torchrun", "restarting.py"])
    group.order_run()
    first = await group.get("restart-0")
    state = await group[0].operator.wait_for(lambda s: s.standby.ready or s.standby.problem)
    assert state.standby.problem is None
    everyone = filter(None, map(processes.status, processes.visible_pids()))
    children = [each.pid for each in everyone if each.parent == group[0].process.pid]
    assert len(children) > 1
    assert [pid for pid in children if holds_a_gpu(pid)] == [first["pid"]]

    os.kill(first["pid"], signal.SIGKILL)
    await group.ended()
    group.order_run(2)
    second = await group.get("restart-1")
    assert second["pid"] in children
    assert [first["warm"], second["warm"]] == [False, True]
    assert (second["started"], second["on"]) == (False, "cuda")
