"""The check of the nodes."""

import pytest

from tests.gpu.test_devices import holds_a_gpu
from tests.support import trials
from trainshed.agent.process import processes
from trainshed.protocol import gpus

JOB = {"train_loop": "functions:place", "framework": "torch"}


async def test_a_gpu_multiplies_rightly_and_is_free_afterwards(start):
    group = await start(**JOB)
    await trials.ready(group)
    trials.order(group[0], 1)
    [device] = (await trials.reading(group[0], 1)).devices
    assert (device.is_gpu, device.error) == (True, None)
    assert f"1 of {device.name}" in group.logs()
    assert device.speed > 1e12
    everyone = filter(None, map(processes.status, processes.visible_pids()))
    [process] = [each.pid for each in everyone if each.parent == group[0].process.pid]
    assert not holds_a_gpu(process)
    await group.succeed()


@pytest.mark.parametrize(
    ("resource", "backend"), [("nvidia.com/gpu.shared", "nccl"), ("nvidia.com/mig-1g.5gb", "gloo")]
)
async def test_two_pods_test_their_link_as_they_would_train(start, resource, backend):
    group = await start(2, grant=f"1 {resource}", env={gpus.HOST_NETWORK_VARIABLE: "1"}, **JOB)
    for number in (1, 2):
        for reading in await trials.together(group, number):
            assert (reading.medium, reading.error) == (backend, None)
            assert reading.speed > 0
            assert [device.speed for device in reading.devices] == [0]  # a share has no peers
    await group.succeed()
