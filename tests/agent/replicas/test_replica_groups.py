"""The agents' part in replica groups, without torchft."""

from trainshed.protocol.messages import Lighthouse, Replica

SAVER = """
import os, pathlib, tempfile
import helpers, trainshed

group = trainshed.get_context().get_replica_group()
resumed = trainshed.get_checkpoint()
helpers.put(f"resumed-{group}", resumed and resumed.path)
for number in range(1, 5):
    helpers.get(f"save-{group}-{number}")
    directory = tempfile.mkdtemp(dir=os.environ["SHARED"])
    pathlib.Path(directory, "weights").touch()
    files = trainshed.Checkpoint.from_directory(directory)
    trainshed.report({}, files, f"by-{group}-{number}", delete_local_checkpoint_after_upload=True)
    helpers.put(f"left-{group}-{number}", os.path.exists(directory))
"""


def start(pods, index, host=0, term=1):
    """Run pod `index` as a group of its own, or tell it where the lighthouse has moved."""
    agent, coordinator = pods[index], pods[host]
    place = pods.assignment(
        0,
        world_size=1,
        pod_count=1,
        leader_pod=agent.name,
        leader_port=agent.port,
        replica=Replica(index=index, count=len(pods.agents)),
    )
    lighthouse = Lighthouse(
        pod=coordinator.name, host=coordinator.host, port=coordinator.port, term=term
    )
    agent.operator.order("run", 1, assignment=place, lighthouse=lighthouse)


async def test_a_starting_groups_checkpoint_is_kept_and_a_survivor_commits_when_the_committer_dies(
    pods, tmp_path
):
    storage = {"storage_path": str(tmp_path), "run_name": "run", "num_to_keep": 1}
    job = await pods.script(SAVER, 2, framework="torchft", **storage)

    async def save(group, number):
        job.put(f"save-{group}-{number}")
        assert not await job.get(f"left-{group}-{number}")
        return sorted(path.name for path in tmp_path.glob("run/by-*"))

    start(job, 0)
    assert await save(0, 1) == ["by-0-1"]
    start(job, 1)
    assert await job.get("resumed-1") == str(tmp_path / "run" / "by-0-1")
    assert await save(0, 2) == ["by-0-1", "by-0-2"]
    assert await save(1, 1) == ["by-0-1", "by-0-2"]
    assert await save(0, 3) == ["by-0-3"]

    job.put("save-1-2")
    await job.get("left-1-2")
    job[0].kill()
    job.put("save-1-3")  # the survivor is inside report() when it hears of the new lighthouse
    start(job, 1, host=1, term=2)
    assert await save(1, 3) == ["by-1-3"]
    job.put("save-1-4")
    state = await job[1].operator.ended()
    assert (state.succeeded, state.in_step, state.worker_times[0].rank) == (True, True, 1)
    assert state.progress.checkpoint.path.endswith("by-1-4")


async def test_an_image_without_torchft_is_told_so_when_the_lighthouse_is_wanted(pods):
    source = """
        import os, time, urllib.parse, socket
        address = urllib.parse.urlparse(os.environ["TORCHFT_LIGHTHOUSE"])
        connection = socket.create_connection((address.hostname, address.port))
        time.sleep(600)
    """
    job = await pods.script(source, framework="torchft")
    start(job, 0)
    failure = (await job[0].operator.ended()).failure
    assert (failure.reason, failure.permanent) == ("BackendUnavailable", True)
    assert "No module named 'torchft'" in failure.summary
