"""What real agents measure in a check of the nodes."""

import os
import signal

import pytest

from tests.agent.conftest import pods, run
from tests.agent.harness import is_alive, until
from tests.agent.workdir.test_work_dir import WAYS, start
from tests.support import trials
from trainshed.agent.preparation import check_process
from trainshed.agent.process import processes
from trainshed.protocol import framing, stream
from trainshed.protocol.job import WORK_DIR

__all__ = ["pods", "run", "start"]

IDLE = "def main(): pass"


def children(pid):
    everyone = filter(None, map(processes.status, processes.visible_pids()))
    return [each.pid for each in everyone if each.parent == pid and not each.exiting]


def assert_sound(group, readings, medium):
    for reading, other in zip(readings, reversed(group.agents), strict=True):
        assert (reading.partner, reading.medium, reading.error) == (other.name, medium, None)
        assert [device.error for device in reading.devices] == [None]
        assert min(reading.speed, reading.devices[0].speed) > 0


def on_path(directory, **sources):
    for name, source in sources.items():
        (directory / f"{name}.py").write_text(source)
    return {"PYTHONPATH": str(directory)}


@pytest.mark.parametrize(("backend", "medium"), [(None, "TCP"), ("gloo", "gloo")])
async def test_one_process_serves_all_rounds_and_ends_when_the_workers_start(pods, backend, medium):
    group = await pods.function(IDLE, 2, backend=backend)
    assert_sound(group, await trials.together(group), medium)
    [process] = children(group[0].process.pid)
    assert_sound(group, await trials.together(group, 2), medium)
    assert children(group[0].process.pid) == [process]
    await group.succeed()
    await until(lambda: not is_alive(process))


async def test_an_image_without_torch_is_checked_over_tcp(pods, tmp_path):
    env = on_path(tmp_path, torch="raise ModuleNotFoundError('torch')")
    group = await pods.function(IDLE, 2, backend="gloo", env=env)
    assert_sound(group, await trials.together(group), "TCP")


async def test_a_pod_waits_for_a_partner_whose_import_is_slow(pods, tmp_path):
    """For longer than a link has to connect."""
    slow = "import os, time\nif 'pod-1' in os.getcwd(): time.sleep(12)\nraise ImportError"
    group = await pods.function(IDLE, 2, backend="gloo", env=on_path(tmp_path, torch=slow))
    assert_sound(group, await trials.together(group), "TCP")


async def test_a_wrong_product_is_told_and_no_link_is_tried(pods, tmp_path):
    flipping = (
        "import os, sys\n"
        "if 'pod-0' in os.getcwd() and 'check_process' in ' '.join(sys.orig_argv):\n"
        "    import torch\n"
        "    torch.Tensor.__matmul__ = lambda a, b: torch.mm(a, b) + torch.eye(len(a))\n"
    )
    env = on_path(tmp_path, sitecustomize=flipping)
    bad, good = await trials.together(await pods.function(IDLE, 2, backend="gloo", env=env))
    assert [one.devices[0].miscalculates for one in (bad, good)] == [True, False]
    assert (bad.partner, good.partner, good.error) == (None, None, None)


async def test_a_process_that_has_died_is_no_evidence_and_is_started_again(pods):
    group = await pods.function(IDLE, 2)
    await trials.together(group)
    [process] = children(group[0].process.pid)
    os.kill(process, signal.SIGKILL)
    dead, other = await trials.together(group, 2)
    assert (dead.devices, dead.partner, other.partner) == ([], None, None)
    assert_sound(group, await trials.together(group, 3), "TCP")


@pytest.mark.parametrize("survivor", [0, 1])
async def test_a_partner_that_has_gone_is_an_error_of_the_link(pods, survivor):
    group = await pods.function(IDLE, 2)
    await trials.ready(group)
    group[1 - survivor].kill()
    trials.order(group[survivor], 1, group[1 - survivor])
    reading = await trials.reading(group[survivor], 1)
    assert reading.error.startswith("the agents' connection failed")


async def test_a_partner_needs_the_jobs_key(pods):
    group = await pods.function(IDLE)
    with pytest.raises(stream.ERRORS):
        await group[0].dial(framing.Role.CHECKER, key=b"another job's")


async def test_all_devices_of_both_pods_form_one_group(pods, tmp_path):
    """Two processes on each pod's CPU stand for its GPUs."""
    doubling = (
        "import os, sys\n"
        "if 'check_process' in ' '.join(sys.orig_argv):\n"
        "    sys.path.insert(0, os.getcwd())\n"
        "    from trainshed.agent.preparation.check_torch import Tests\n"
        "    Tests.count = property(lambda _: 2, lambda *_: None)\n"
    )
    env = on_path(tmp_path, sitecustomize=doubling)
    for reading in await trials.together(await pods.function(IDLE, 2, backend="gloo", env=env)):
        assert [device.error for device in reading.devices] == [None, None]
        assert (reading.medium, reading.error, reading.speed > 0) == ("gloo", None, True)


async def test_pods_tell_which_of_their_copies_only_the_next_attempt_would_store(start):
    source = """
        import os, pathlib, sys
        from helpers import get, put

        rank = os.environ["RANK"]
        held = pathlib.Path(os.environ["TRAINSHED_ATTEMPT_CONFIG"]).with_name("held")
        files = [held / "reports/run/0" / rank / "config.json"]
        if rank == "1":
            files += [pathlib.Path("out/weights"), held / "reports/run/0/1.json"]
        for file in files:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text("state")
        put(rank), get("0"), get("1")
        sys.exit(1)
    """
    group = await start(source, **WAYS["mirror"])
    await group.run(1)
    await trials.together(group)

    def at_risk(state):
        return {copy.name for copy in state.preparation.checks.copies if copy.is_at_risk}

    await group[0].operator.wait_for(lambda s: at_risk(s) == {"held/1/1", f"{WORK_DIR}/1/1"})
    await group[1].operator.wait_for(lambda s: at_risk(s) == {"held/1/1"})


def test_a_device_that_hangs_or_crashes_is_told_from_the_others():
    def trial(index):
        if index == 1:
            signal.pause()
        if index == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        yield {"speed": 1}

    assert check_process.run(trial, 3, 5, together=False) == [
        {"speed": 1},
        {"error": "no answer within 5 s"},
        {"error": "the test crashed"},
    ]
    assert check_process.run(trial, 3, 60, together=True) == [{"error": "the test crashed"}]
