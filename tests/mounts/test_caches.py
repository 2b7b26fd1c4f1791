"""What one node has cached as missing, present or short, another has changed since."""

import json
import os

import pytest

from tests.agent.harness import Group
from tests.agent.programs import kept, program
from tests.agent.workdir.test_work_dir import start
from tests.unit.checkpoints.helpers import contents, names, save, upload_files
from trainshed.access import server
from trainshed.checkpoints import Retention, Storage, SupersededError, checks, layout
from trainshed.checkpoints.commit import takeover
from trainshed.checkpoints.commit.run import Run

__all__ = ["start"]


@pytest.fixture
def nodes(views):
    return [Storage.at(node / "storage", "run") for node in views.nodes]


@pytest.mark.parametrize("mount", ["nfs", "s3fs"])
def test_the_mounts_do_remember_what_is_missing(views):
    here, there, _ = views.nodes
    assert not (here / "file").exists()
    (there / "file").write_text("new")
    assert not (here / "file").exists()


@pytest.mark.parametrize("name", ["step", "deep/in/step"])
def test_rank_0_commits_what_only_another_node_has_uploaded(nodes, name):
    here, there, _ = nodes
    assert there.files.kind(there.path) is None
    run = Run(here, Retention())
    there.probe(run.epoch, timeout_s=0)
    upload = run.begin(name)
    upload_files(there, upload, {"shard": "theirs"})
    run.commit(upload, {}, 0)
    with here.checkpoint(name).as_directory() as directory:
        assert os.listdir(directory) == ["shard"]


def test_a_run_moves_from_node_to_node_and_each_fences_the_last(nodes):
    run = None
    for step in range(7):
        earlier, run = run, Run(nodes[step % 3], Retention(1))
        if earlier:
            assert contents(run.storage, run.latest.directory) == {"model": "x" * step}
            with pytest.raises(SupersededError):
                earlier.begin()
        upload = run.begin("latest")
        upload_files(nodes[(step + 1) % 3], upload, {"model": "x" * (step + 1)})
        run.commit(upload, {"step": step}, step)
        for node in nodes:
            assert takeover.look(node, Retention(1)).latest == run.latest


def test_a_node_uploads_again_where_a_takeover_has_removed_its_half(nodes):
    here, there, _ = nodes
    upload_files(there, Run(here, Retention()).begin("step"), {"inner/old": "x"})
    run = Run(here, Retention())
    upload_files(there, upload := run.begin("step"), {"inner/new": "y"})
    assert contents(here, run.commit(upload, {}, 0).directory) == {"inner/new": "y"}


def test_a_file_that_has_grown_is_read_to_its_end(nodes):
    here, there, _ = nodes
    run = Run(here, Retention())
    for name in "abc":
        save(run, name=name)
        listed = json.loads(there.files.read(f"{there.path}/{layout.SNAPSHOT}"))
        assert len(listed["checkpoint_results"]) == len(names(run.entries()))


def test_the_client_finds_what_a_pod_has_written_since_it_last_looked(views):
    reader, writer = (server.Operations(str(node / "storage")) for node in views.nodes[:2])
    for text in (b"one line\n", b"one line\nand more\n"):
        reader.list(b"", "run/logs")
        writer.write(text, "run/logs/0.log")
        assert reader.list(b"", "run/logs").fields["names"] == ["0.log"]
        assert reader.read(b"", "run/logs/0.log").body == text


def test_a_good_path_passes_its_checks_and_keeps_no_file(views):
    here, there = (str(node / "storage") for node in views.nodes[:2])
    checks.check_path(here)
    checks.look(there, "name")
    checks.show(here, "name")
    checks.expect(there, "name")
    assert not [name for _, _, files in os.walk(views.own / "storage") for name in files]


RESUMES = """
    import os, pathlib, sys
    from helpers import get, put

    rank, attempt = os.environ["RANK"], int(os.environ["TORCHELASTIC_RESTART_COUNT"]) + 1
    state = pathlib.Path("out/state")
    put(f"saw-{attempt}-{rank}", state.read_text() if state.exists() else None)
    get(f"saw-{attempt}-0"), get(f"saw-{attempt}-1")
    if rank == "0":
        state.parent.mkdir(exist_ok=True)
        with state.open("a") as file:
            file.write(str(attempt))
    put(f"done-{attempt}-{rank}")
    get(f"done-{attempt}-0"), get(f"done-{attempt}-1")
    sys.exit(attempt < 3)
"""


async def test_ranks_agree_on_what_a_script_resumes_from(start):
    group = await start(RESUMES)
    for attempt, saved in enumerate([None, "1", "12"], 1):
        states = await group.run(attempt)
        assert [await group.get(f"saw-{attempt}-{rank}") for rank in "01"] == [saved] * 2
    assert all(state.succeeded for state in states), group.logs()


async def test_a_later_jobs_code_runs_on_a_node_that_knew_the_earlier(start):
    source = "from helpers import put; import os; put(os.environ['RANK'], {!r})"
    for uid, version in (("uid-1", "old"), ("uid-2", "new, and longer")):
        group = await start(source.format(version), uid=uid)
        await group.succeed()
        assert [await group.get(rank) for rank in "01"] == [version] * 2


async def test_a_job_resumes_on_other_nodes_and_keeps_its_record(start, run):
    source = """
        attempt = int(os.environ["TORCHELASTIC_RESTART_COUNT"]) + 1
        put(f"resumed-{attempt}-{RANK}", read(trainshed.get_checkpoint()))
        print(f"attempt {attempt} trains")
        trainshed.report({"step": attempt}, shard(attempt) if RANK else None, f"step-{attempt}")
        if attempt == 1:
            put(f"reported-{RANK}"), get("never")
    """
    first = await start(program(source), 3, record_name="record", num_to_keep=1)
    before = Group(first.agents[:2], first.job, first.shared)
    before.order_run(1)
    await first.get("reported-0"), await first.get("reported-1")
    first[0].kill()
    await first[1].operator.ended(1)

    await Group(first.agents[:0:-1], first.job, first.shared).succeed(2)
    assert [await first.get(f"resumed-2-{rank}") for rank in "01"] == [{"rank-1": "1"}] * 2
    assert kept(run) == ["step-2"]
    first[1].process.terminate()
    await first[1].exit_code()
    log = "".join(path.read_text() for path in run.glob(f"*/record/logs/{first[1].name}/*.log"))
    assert "attempt 1 trains" in log
    assert "attempt 2 trains" in log
