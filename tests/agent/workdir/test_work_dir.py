"""The working directory, through real agents."""

import asyncio
import os
import signal
import tempfile

import pytest

from tests.agent.harness import until

PROGRAM = """
    import os, pathlib
    from helpers import get, put

    rank, attempt = os.environ["RANK"], int(os.environ["TORCHELASTIC_RESTART_COUNT"]) + 1
    out = pathlib.Path("out")
    put(f"saw-{attempt}-{rank}", sorted(path.name for path in out.glob("*")))
    get(f"saw-{attempt}-0"), get(f"saw-{attempt}-1")
    if "IDLE" not in os.environ:
        out.mkdir(exist_ok=True)
        (out / f"{attempt}-{rank}").write_text(os.environ.get("TRAINSHED_RUN_DIR", "none"))
    if "WAIT" in os.environ:
        get("go")
"""
WAYS = {"shared": {}, "mirror": {"keep_paths": ["out"]}}


@pytest.fixture
def start(pods, run):
    """Storage is a mount of its own, as in a pod. So are other tests' files, which are not its."""
    run.parent.mkdir()
    mount = 'mount --bind "$1" "$1" && mount --bind "$0" "$0" && shift && exec "$@"'
    wrapper = ["unshare", "--mount", "sh", "-c", mount, str(run.parent), tempfile.gettempdir()]
    defaults = {"storage_path": str(run.parent), "pod_local_mounts": [], "wrapper": wrapper}
    return lambda source=PROGRAM, count=2, **options: pods.script(
        source, count, **defaults | options
    )


@pytest.mark.parametrize("way", WAYS)
async def test_later_attempts_see_what_every_pod_wrote(start, run, way):
    await (await start(**WAYS[way])).succeed(1)
    later = await start(**WAYS[way])
    await later.succeed(2)

    assert await later.get("saw-2-0") == await later.get("saw-2-1") == ["1-0", "1-1"]
    kept = {path.name: path.read_text() for path in (run / "workdir/out").iterdir()}
    assert kept == dict.fromkeys(["1-0", "1-1", "2-0", "2-1"], str(run))
    assert not list(run.rglob("__pycache__"))
    told = later[0].operator.states[-1].work_dir
    assert (told.path, told.inherited_from) == (str(run / "workdir"), None)
    assert told.found.startswith("2 files, the newest out/1-")
    assert "attempt 2 can resume from the working directory of earlier attempts" in later[0].log()


@pytest.mark.parametrize("way", [*WAYS, "unkept"])
@pytest.mark.parametrize(
    ("use", "read"),
    [
        ("open('out/model').read()", "out/model"),
        ("mmap.mmap(os.open('out/model', os.O_RDONLY), 0, prot=mmap.PROT_READ)", "out/model"),
        ("open('out/data').read(), open('out/model').read(), open('out/data').read()", "out/model"),
        ("open('out/log', 'a').write('more')", ""),
        ("pathlib.Path('out/model').write_text('anew'), open('out/model').read()", ""),
    ],
)
async def test_an_attempt_resumes_only_from_what_it_reads(start, way, use, read):
    source = f"""
        import mmap, os, pathlib
        if os.environ["RANK"] == "0" and os.path.exists("out"):
            {use}
        elif os.environ["RANK"] == "0":
            os.mkdir("out")
            for age, name in enumerate(["data", "model", "log"]):
                pathlib.Path("out", name).write_text(name)
                os.utime(f"out/{{name}}", (age, age))
    """
    group = await start(source, **WAYS.get(way, {"storage_path": None}))
    assert (await group.run(1))[0].work_dir.read is None
    assert (await group.run(2))[0].work_dir.read == read
    assert ("attempt 2 resumes from out/model" in group[0].log()) == bool(read)


async def test_no_worker_starts_until_every_pod_has_its_files(start, run):
    await (await start(**WAYS["mirror"])).succeed(1)
    later = await start(**WAYS["mirror"])
    await until((later[1].root / "scratch/work/train.py").exists)
    # A pipe that nobody reads holds up the second pod's download.
    (later[1].root / "scratch/work/out").mkdir()
    os.mkfifo(pipe := later[1].root / "scratch/work/out/1-0")
    later.order_run(2)
    await later[0].logged("attempt 2 can resume")
    await later[1].operator.wait_for(lambda state: state.work_dir.stage == "restoring")
    assert "attempt 2 starts: " not in later[0].log()

    await asyncio.to_thread(pipe.read_bytes)
    assert all(state.succeeded for state in await later.ended(2))


async def test_the_documented_path_of_files_leads_to_the_shared_directory(start, run):
    group = await start()
    await group.succeed()
    assert (group[1].root / "scratch/work").resolve() == run / "workdir"


async def test_files_reach_storage_while_the_program_runs_and_when_its_pod_is_evicted(start, run):
    group = await start(env={"WAIT": "1"}, **WAYS["mirror"])
    group.order_run()
    await until((run / "workdir/out/1-1").exists, group.logs)

    (group[1].root / "scratch/work/out/last").write_text("just before")
    group[1].process.send_signal(signal.SIGTERM)
    await group[1].exit_code()

    assert (run / "workdir/out/last").read_text() == "just before"


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("trains", [False, True])
async def test_a_job_knows_whose_run_it_has_and_whether_it_added_to_it(start, way, trains):
    await (await start(name="first", **WAYS[way])).succeed()
    env = {} if trains else {"IDLE": "1"}
    states = await (await start(uid="uid-2", env=env, **WAYS[way])).run()
    assert states[0].work_dir.inherited_from == "first"
    assert any(state.work_dir.trained for state in states) is trains


async def test_a_later_job_takes_the_directory_and_the_earlier_one_ends(start, run):
    earlier = await start(env={"WAIT": "1"})
    earlier.order_run()
    await until((run / "workdir/out/1-0").exists, earlier.logs)
    await (await start(uid="uid-2")).succeed()
    # On a bucket, a pod finds out when it next has a file to store.
    (earlier[0].root / "scratch/work/out/late").write_text("too late")
    failure = (await earlier[0].operator.ended()).failure
    assert (failure.reason, failure.permanent) == ("RunSuperseded", True)


async def test_pods_that_are_cut_off_stop_writing_once_they_are_replaced(start):
    cut_off = await start(env={"WAIT": "1"})
    cut_off.order_run(1)
    await cut_off.get("saw-1-0")
    await (await start()).succeed(2)
    assert (await cut_off[0].operator.ended(1)).failure.reason == "RunSuperseded"


async def test_an_attempt_that_is_shut_out_names_the_later_one(start):
    await (await start(**WAYS["mirror"])).succeed(attempt=18)
    restored = await start(**WAYS["mirror"])
    restored.order_run()
    assert (await restored[0].operator.ended()).failure.later_attempt == 18


async def test_without_storage_each_pod_says_what_it_alone_holds(start):
    states = await (await start(storage_path=None)).run()
    assert [state.work_dir.unsaved.paths for state in states] == [["out/1-0"], ["out/1-1"]]
    assert states[0].work_dir.unsaved.size == len("none")


async def test_storage_that_cannot_be_written_fails_the_job_before_its_program_starts(start, run):
    run.write_text("a file in the way")
    group = await start()
    group.order_run()
    failure = (await group[0].operator.ended()).failure
    assert (failure.reason, failure.permanent) == ("StorageUnwritable", True)
    assert not list(group.shared.iterdir())
