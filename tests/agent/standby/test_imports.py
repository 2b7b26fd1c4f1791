"""A worker that was a standby must find what a fresh one would."""

import textwrap

import pytest

from trainshed.protocol import messages

PORTRAIT = """
import atexit, ctypes, faulthandler, gc, signal, threading

def describe(stream):
    return [stream.fileno(), stream.encoding, stream.errors, stream.write_through,
            stream.line_buffering, stream.seekable(), stream.isatty()]

getenv = ctypes.CDLL(None).getenv
getenv.restype = ctypes.c_char_p
new = ("MASTER_PORT", "_RESTART_COUNT", "_MAX_RESTARTS", "_SOCKET")
seen["portrait"] = {
    "argv": sys.argv, "orig_argv": sys.orig_argv, "kind": type(sys.argv) is list, "path": sys.path,
    "cwd": os.getcwd(), "flags": list(sys.flags), "main": sorted(vars(sys.modules["__main__"])),
    "environ": {k: v for k, v in os.environ.items() if not k.endswith(new)},
    "C environ": all(getenv(k) == v for k, v in os.environb.items()),
    "handlers": [str(signal.getsignal(n)) for n in sorted(signal.valid_signals())],
    "blocked": list(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
    "stdio": [describe(sys.stdout), describe(sys.stderr), sys.stdin.read()],
    "leads a session": os.getsid(0) == os.getpgid(0) == os.getpid(),
    "threads": threading.active_count(), "descriptors": len(os.listdir("/proc/self/fd")),
    "faulthandler": faulthandler.is_enabled(), "gc": gc.isenabled(),
    "loader": type(library.__spec__.loader).__name__, "finders": len(sys.meta_path),
    "process": [open(f"/proc/self/{name}").read() for name in ("comm", "oom_score_adj")],
    "modules": sorted(name for name in sys.modules if name.startswith(("lib", "dep", "loud"))),
    "lazy": hasattr(library, "lazy"),
}
seen["hash"] = hash("text")
def later():
    import library.lazy
    seen["lazy"] = library.lazy.AHEAD
later()
"""
LOUD = """
import atexit, os, sys
sys.stdout.write("said on import\\n"); sys.stderr.write("warned on import\\n")
os.environ["SET_ON_IMPORT"] = "1"
sys.path.append("/added/on/import")
copy = os.dup(1)
atexit.register(os.write, copy, b"said at exit\\n")
"""


async def test_a_warm_worker_is_what_a_cold_one_is(job):
    before = """
        os.makedirs("out", exist_ok=True)
        os.environ["SETTING"] = "from a file"
        sys.path.insert(0, "lib")
        seen["early"] = [name in sys.modules for name in ("library", "dependency", "loud")]
        seen["early"] += ["SET_ON_IMPORT" in os.environ, "/added/on/import" in sys.path]
        sys.stdout.write("said first\\n")
        import loud
    """
    command = ["python", "-Xutf8", "train.py", "--lr", "1"]
    started = await job(before, PORTRAIT, installed={"loud.py": LOUD}, command=command)
    cold = await started.begin()
    await started.ready()
    assert started.state().standby.memory > 1 << 20
    [standby] = started.standbys()
    warm = await started.restart()
    assert (warm["pid"], warm["warm"], warm["lazy"]) == (standby, True, True)
    assert (warm["setting"], warm["early"]) == ("from a file", [False] * 5)
    assert warm["portrait"] == cold["portrait"]
    assert warm["hash"] != cold["hash"]
    assert started.runs(2) == 1

    await started.until(lambda: len(started.standbys()) == 2)
    await started.ready()
    started.group.put("go-3")
    assert (await started.restart(3))["lazy"]
    await started.group[0].logged("attempt 3 succeeded")
    said = [line for line in started.group[0].log().splitlines() if line.startswith("said")]
    assert said == ["said first", "said on import"] * 3 + ["said at exit"]
    assert started.group[0].log().count("warned on import") == 3
    assert not any(state.standby.problem for state in started.group[0].operator.states)


async def test_each_worker_of_a_function_has_a_standby_of_its_own_rank(job):
    function = """
        import os, sys, helpers, trainshed, ranked
        def main():
            import library
            sys.modules["trainshed.standby.recorder"].SETTLE_S = 0
            config = sys.modules["trainshed.runtime.attempt_config"].current()
            seen = {"warm": library.AHEAD and ranked.AHEAD, "rank": ranked.RANK}
            helpers.put(f"{config.attempt}-{trainshed.get_context().get_world_rank()}", seen)
            helpers.get("never")
    """
    ranked = "import os\nfrom dependency import AHEAD\nRANK = os.getenv('RANK')"
    started = await job(
        files={"function.py": function},
        installed={"ranked.py": ranked},
        command=None,
        train_loop="function:main",
        workers_per_pod=2,
    )
    await started.warm_up()
    assert await started.restart() == {"warm": True, "rank": "0"}
    assert await started.group.get("2-1") == {"warm": True, "rank": "1"}


async def test_a_pod_that_gets_another_rank_drops_what_has_read_the_old_one(job):
    ranked = {"ranked.py": "import os\nRANK = os.getenv('RANK')"}
    started = await job("import ranked; seen['rank'] = ranked.RANK", installed=ranked, count=2)
    await started.warm_up()
    started.group.agents.reverse()
    assert (await started.restart(rank=1))["rank"] == "1"
    assert (await started.group.get("2-0"))["rank"] == "0"
    assert started.runs(2) == started.runs(2, rank=1) == 1
    await started.group[0].logged("the variable RANK has changed, which ranked reads on import")


OWN = "ORIGIN = 'own'"


@pytest.mark.parametrize(
    ("file", "text", "expected", "reason"),
    [
        ("{site}/dependency.py", "ORIGIN = 'upgraded'", {"origin": "upgraded"}, "has changed"),
        ("{site}/extra-1.0.dist-info", "", {}, "extra-1.0.dist-info has come or gone"),
        ("{work}/dependency.py", OWN, {"origin": "own"}, "work/dependency.py has come or gone"),
        ("{work}/mine.py", "import os; os.environ['SETTING'] = 'b'", {"setting": "b"}, "mine.py"),
    ],
)
async def test_after_a_change_on_disk_the_program_runs_once_and_cold(
    job, file, text, expected, reason
):
    started = await (await job("import mine", files={"mine.py": ""})).warm_up()
    with open(
        file.format(site=started.site, work=started.group[0].root / "scratch/work"), "w"
    ) as f:
        f.write(text)
    seen = await started.restart()
    assert seen == seen | {"warm": False} | expected
    assert started.runs(2) == 1
    await started.group[0].logged(reason)


@pytest.mark.parametrize(
    ("before", "expected", "reason"),
    [
        ("os.environ['SETTING'] = str(ATTEMPT)", {"setting": "2"}, "the variable SETTING is not"),
        ("os.environ['NATIVE'] = str(ATTEMPT)", {}, "the variable NATIVE is not the same"),
        ("sys.path[:0] = ['a'][:ATTEMPT - 1]", {"origin": "own"}, "a/dependency.py is not on"),
        (
            "sys.modules['dependency'] = __import__('types').SimpleNamespace(ORIGIN='x')",
            {"origin": "x"},
            "the program puts its own dependency in sys.modules",
        ),
    ],
)
async def test_a_program_that_prepares_an_import_otherwise_starts_over_only_once(
    job, before, expected, reason
):
    started = await (await job(before, files={"a/dependency.py": OWN})).warm_up()
    seen = await started.restart()
    assert seen == seen | {"warm": False} | expected
    assert reason in await started.problem()
    assert not (await started.restart(3))["warm"]
    assert [started.runs(attempt) for attempt in (2, 3)] == [2, 1]


@pytest.mark.parametrize("source", ["dependency import ORIGIN", "dependency import *"])
async def test_a_library_gets_what_the_program_has_replaced_in_an_earlier_one(job, source):
    before = """
        import dependency
        dependency.ORIGIN = "replaced"
        import taker
        seen["taken"] = taker.ORIGIN
    """
    started = await (await job(before, installed={"taker.py": f"from {source}"})).warm_up()
    assert (await started.restart())["taken"] == "replaced"
    assert "the program has replaced dependency.ORIGIN" in await started.problem()
    assert (await started.restart(3))["taken"] == "replaced"
    assert [started.runs(attempt) for attempt in (2, 3)] == [2, 1]


async def test_a_patch_of_a_librarys_or_ours_or_after_the_import_leaves_a_worker_warm(job):
    installed = {
        "base.py": "first = second = third = print",
        "taker.py": "from base import first, second, third",
        "patcher.py": "import base\nbase.first = len",
    }
    before = """
        import base
        base.second = recorder.start
        import taker, patcher
        base.third = len
    """
    started = await (await job(before, installed=installed)).warm_up()
    assert (await started.restart())["warm"]
    assert started.runs(2) == 1


async def test_a_variable_that_has_changed_once_makes_no_restart_cold_for_good(job):
    started = await (await job("os.environ['SETTING'] = str(min(ATTEMPT, 2))")).warm_up()
    assert (await started.restart())["setting"] == "2"
    await started.problem()
    await started.restart(3)
    await started.ready()
    assert started.state().standby.problem is None
    assert (await started.restart(4))["warm"]


async def test_a_lazy_import_minds_only_the_variables_that_it_reads(job):
    after = """
        os.environ["RUN_ID"] = str(ATTEMPT)
        def later():
            import library.lazy
            seen["lazy"] = library.lazy.AHEAD
        later()
    """
    started = await (await job(after=after)).warm_up()
    assert (await started.restart())["lazy"]


async def test_a_program_that_resumes_may_import_in_another_order(job):
    before = """
        def save():
            import saving
            seen["saving"] = saving.dependency.AHEAD
        if ATTEMPT > 1:
            save()
        seen["early"] = "library" in sys.modules
        os.environ["SETTING"] = "from a file"
    """
    installed = {"saving.py": "import os, dependency; dict(os.environ)"}
    before = f"import dependency{textwrap.dedent(before)}"
    started = await (await job(before, "save()", installed=installed)).warm_up()
    seen = await started.restart()
    assert seen == seen | {"warm": True, "saving": True, "early": False, "setting": "from a file"}
    assert started.runs(2) == 1


async def test_a_lazy_package_hands_out_nothing_whose_module_is_still_hidden(job):
    installed = {
        "lazy/__init__.py": """
            import importlib
            def __getattr__(name):
                if name != "Model":
                    raise AttributeError(name)
                globals()[name] = importlib.import_module("lazy.model").Model
                return globals()[name]
        """,
        "lazy/model.py": "class Model: pass",
        "trainer.py": "from lazy import Model",
    }
    after = "from lazy import Model; sys.modules[Model.__module__]; import trainer"
    started = await (await job(after=after, installed=installed)).warm_up()
    assert (await started.restart())["warm"]


async def test_a_worker_that_others_know_of_fails_the_attempt_instead_of_starting_over(job):
    before = "import trainshed; trainshed.barrier(); os.environ['SETTING'] = str(ATTEMPT)"
    started = await (await job(before, workers_per_pod=2)).warm_up()
    started.group.order_stop()
    [state] = await started.group.run(2)
    assert state.failure.reason == messages.STANDBY_UNFIT
    assert (await started.begin(3))["setting"] == "3"


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("seen = os.getenv('MASTER_PORT')", "reads MASTER_PORT, which is new in each attempt"),
        ("seen = dict(os.environ)['ROLE_NAME'], dict(os.environ)", "which is new in each attempt"),
        ("seen = os.open('/dev/full', os.O_RDONLY)", "opens /dev/full"),
        ("import mine as seen", "needs the program's own"),
        ("seen = 1 / (not AHEAD)", "fails with ZeroDivisionError"),
    ],
)
async def test_what_cannot_be_imported_ahead_is_left_to_the_worker_and_the_rest_is_not(
    job, code, reason
):
    ahead = "AHEAD = os.readlink('/proc/self/fd/1').startswith('/memfd:')"
    installed = {
        "framework/__init__.py": "import library\nfrom framework import part",
        "framework/part.py": f"import os\n{ahead}\n{code}",
    }
    mine = {"mine.py": f"import os\n{ahead}\nassert not AHEAD or os._exit(1)"}
    before = "import framework; seen['part'] = framework.part.AHEAD"
    started = await (await job(before, installed=installed, files=mine)).warm_up()
    assert reason in started.state().standby.problem
    assert started.state().standby.problem.startswith("importing framework ")
    await started.gone(started.standbys()[0])
    seen = await started.restart()
    assert (seen["part"], seen["warm"], started.runs(2)) == (False, True, 1)


async def test_a_look_through_the_variables_that_keeps_none_is_no_obstacle(job):
    code = "import os\nOWN = {k: v for k, v in dict(os.environ).items() if k.startswith('OWN_')}"
    started = await (await job("import looking", installed={"looking.py": code})).warm_up()
    assert started.state().standby.problem is None


async def test_a_program_that_is_installed_is_not_imported_ahead(job):
    main = """
        import os, sys, helpers, library, program.part
        sys.modules["trainshed.standby.recorder"].SETTLE_S = 0
        attempt = int(os.environ["TORCHELASTIC_RESTART_COUNT"]) + 1
        helpers.put(f"{attempt}-0", {"warm": library.AHEAD})
        helpers.get("never")
    """
    installed = {
        "program/__init__.py": "",
        "program/main.py": main,
        "program/part.py": "print(7**9)",
    }
    installed["program/part.py"] += "\nopen(__file__ + 'runs', 'a').write('.')"
    started = await job(installed=installed, command=["python", "-m", "program.main"])
    await started.warm_up()
    assert (await started.restart())["warm"]
    assert (started.site / "program/part.pyruns").read_text() == ".."


async def test_our_patches_are_made_once_and_an_imports_temporary_files_outlive_attempts(job):
    installed = {
        "ray/__init__.py": """
            import tempfile
            init = available_resources = cluster_resources = nodes = timeline = print
            folder = tempfile.mkdtemp()
        """
    }
    before = """
        import ray
        wrapped = [cell.cell_contents for cell in ray.nodes.__closure__]
        seen["ray"] = [ray.init.__module__, print in wrapped]
        seen["ray"] += [os.path.isdir(ray.folder)]
        seen["folder"] = ray.folder
    """
    started = await (await job(before, installed=installed)).warm_up()
    seen = await started.restart()
    assert (seen["warm"], seen["ray"]) == (True, ["trainshed.integrations.ray.core", True, True])
    started.group.order_stop(2)
    await started.group.ended(2)
    assert not (started.site / seen["folder"]).exists()
