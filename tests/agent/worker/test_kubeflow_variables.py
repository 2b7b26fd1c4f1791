"""Programs written for Kubeflow read their place from torchrun's PET_ variables."""

import pytest

PROGRAM = """
import os, helpers
names = "PET_NODE_RANK PET_NNODES PET_NPROC_PER_NODE".split()
for name in ("MASTER_ADDR", "MASTER_PORT"):
    assert os.environ["PET_" + name] == os.environ[name]
key = f"{os.environ['TORCHELASTIC_RESTART_COUNT']}-{os.environ['RANK']}"
helpers.put(key, [int(os.environ[name]) for name in names])
"""


@pytest.mark.parametrize("command", [["torchrun", "a.py"], ["sh", "-c", "python a.py"]])
async def test_they_follow_each_attempts_size_and_ranks(pods, command):
    group = await pods.start(2, files={"a.py": PROGRAM}, command=command, workers_per_pod=2)
    await group.succeed()
    assert [await group.get(f"0-{rank}") for rank in (1, 2)] == [[0, 2, 2], [1, 2, 2]]

    group.order_run(2, only=[0], world_size=2, pod_count=1)
    assert (await group[0].operator.ended(2)).succeeded, group.logs()
    assert await group.get("1-1") == [0, 1, 2]

    leader = {"leader_pod": group[1].name, "leader_port": group[1].port}
    for index in range(2):
        group.order_run(3, only=[index], pod_rank=1 - index, first_rank=2 - 2 * index, **leader)
    assert all(state.succeeded for state in await group.ended(3)), group.logs()
    assert [await group.get(f"2-{rank}") for rank in (1, 2)] == [[0, 2, 2], [1, 2, 2]]


async def test_a_value_from_the_spec_stays(pods):
    group = await pods.script(PROGRAM, env={"PET_NPROC_PER_NODE": "8"})
    await group.succeed()
    assert await group.get("0-0") == [0, 1, 8]


async def test_a_launcher_that_a_worker_starts_for_itself_does_not_wait_for_the_other_pods(pods):
    files = {
        "torchrun": "import os; assert not [name for name in os.environ if name[:4] == 'PET_']",
        "a.py": """
            import subprocess, sys
            from trainshed.launchers import world
            world.current().note_joining()
            subprocess.run([sys.executable, "torchrun", "evaluate.py"], check=True)
        """,
    }
    await (await pods.start(2, files=files, command=["python", "a.py"])).succeed()
