"""A stop lets a save complete, and waits for nothing else."""

import os
import signal
import sys
import textwrap

import pytest

from tests.agent.programs import kept, program
from tests.agent.workers.test_drains import drained, order_drain
from trainshed.agent.process import open_files

COMMANDS = [["python", "train.py"], ["sh", "-c", "python train.py; exit"]]
FLAG = "asked = []; signal.signal(signal.SIGTERM, lambda *_: asked.append(put('asked')))\n"


def agent_with(grace_s):
    code = (
        "import runpy, sys;"
        "from trainshed.agent.workers import termination;"
        f"termination.GRACE_S = termination._SAVE_WAIT_S = termination._UNSEEN_S = {grace_s};"
        "runpy.run_path(sys.argv[1], {}, '__main__')"
    )
    return [sys.executable, "-c", code]


@pytest.fixture
def beside_a_failure(pods):
    """Rank 0 runs `source`, and rank 1 fails once it is `ready`. A needless wait never ends."""

    async def start(source, command=COMMANDS[0], grace_s=1000):
        text = "import ctypes, signal\nif RANK: get('ready'); raise ValueError('bad batch')\n"
        group = await pods.start(
            files={"train.py": program(text + textwrap.dedent(source))},
            command=command,
            workers_per_pod=2,
            python=agent_with(grace_s),
        )
        group.order_run()
        return group

    return start


async def ends_by_rank_1(group):
    failure = (await group[0].operator.ended()).failure
    assert (failure.rank, failure.summary) == (1, "raised ValueError: bad batch"), group.logs()


@pytest.mark.parametrize("command", COMMANDS)
async def test_a_rank_that_handles_sigterm_has_time_to_save(beside_a_failure, command):
    source = """
        try:
            put("ready")
            time.sleep(1.5)  # a slow disk: longer than any that is stuck is given
            put("state")
            get("asked")
        finally:
            put("cleanup")
        sys.exit(143)
    """
    group = await beside_a_failure(FLAG + textwrap.dedent(source), command)
    await ends_by_rank_1(group)
    assert sorted(os.listdir(group.shared)) == ["asked", "cleanup", "ready", "state"]


WRITES = """
    def write():
        with open(os.environ["SHARED"] + "/weights.tmp", "w") as file:
            put("ready")
            time.sleep(1)
            file.write("1")
        os.rename(file.name, file.name[:-4])
"""


@pytest.mark.parametrize(
    "source",
    [
        WRITES + "    write(); get('never')",
        WRITES + "    threading.Thread(target=write).start(); get('never')",
        WRITES + "    os.fork() or write(); get('never')",
        WRITES + "    signal.signal(signal.SIGTERM, lambda *_: os._exit(1)); write(); get('never')",
        """
        def save_checkpoint():
            put("ready")
            time.sleep(1)
            put("weights", 1)
        save_checkpoint(); get("never")
        """,
    ],
    ids=["no handler", "a thread", "a child", "a handler that quits", "between two files"],
)
async def test_a_save_under_way_completes(beside_a_failure, source):
    group = await beside_a_failure(source)
    await ends_by_rank_1(group)
    assert (group.shared / "weights").read_text() == "1"


@pytest.mark.parametrize(
    "source",
    [
        "log = open('steps', 'w')\nwhile True: print(put('ready'), file=log, flush=True)",
        "signal.signal(signal.SIGTERM, signal.SIG_IGN); put('ready'); get('never')",
        FLAG + "put('ready')\nwhile True: trainshed.barrier()",
        FLAG + "lock = ctypes.create_string_buffer(64); put('ready')\n"
        "lock_it = ctypes.CDLL(None).pthread_mutex_lock; lock_it(lock); lock_it(lock)",
        FLAG + "put('ready'); os.kill(os.getpid(), signal.SIGSTOP)",
    ],
    ids=["a log", "ignores it", "our collective", "blocked in native code", "frozen"],
)
async def test_a_rank_with_nothing_to_finish_is_not_waited_for(beside_a_failure, source):
    await ends_by_rank_1(await beside_a_failure(source))


async def test_a_rank_that_spins_on_a_gpu_behind_a_collective_is_not_waited_for(beside_a_failure):
    source = """
        import types  # stands in for torch: NCCL's wait is a loop in native code
        world = types.SimpleNamespace(pg_map={})
        sys.modules["torch.distributed.distributed_c10d"] = types.SimpleNamespace(_world=world)
        sys.modules["torch.cuda"] = types.SimpleNamespace(_initialized=True)
        world.pg_map["default"] = None
        lock, libc = ctypes.c_int(), ctypes.CDLL(None)
        libc.pthread_spin_init(ctypes.byref(lock), 0), libc.pthread_spin_lock(ctypes.byref(lock))
        put("ready")
        libc.pthread_spin_lock(ctypes.byref(lock))
    """
    await ends_by_rank_1(await beside_a_failure(FLAG + textwrap.dedent(source)))


async def test_the_time_is_bounded(beside_a_failure):
    group = await beside_a_failure(FLAG + "put('ready'); get('never')", grace_s=1)
    await ends_by_rank_1(group)


SPAWNS = """
    import multiprocessing, signal, subprocess, sys, helpers
    def train(rank):
        signal.signal(signal.SIGTERM, lambda *_: helpers.put(f"asked-{rank}"))
        helpers.put(f"ready-{rank}")
        helpers.get(f"asked-{rank}"), helpers.get("save")
        helpers.put(f"saved-{rank}")
    if __name__ == "__main__":
        context = multiprocessing.get_context("spawn")
        ranks = [context.Process(target=train, args=[rank]) for rank in range(2)]
        # As multiprocessing's own helper is until it has started.
        held = "import signal; signal.pthread_sigmask(0, [15]); print(flush=True); signal.pause()"
        tracker = [sys.executable, "-c", f"{held}  # multiprocessing.resource_tracker"]
        subprocess.Popen(tracker, stdout=subprocess.PIPE).stdout.readline()
        for rank in ranks: rank.start()
        for rank in ranks: rank.join()
        helpers.put("went-on")
"""


@pytest.mark.parametrize(("command", "ending"), [(COMMANDS[0], "stop"), (COMMANDS[1], "drain")])
async def test_the_ranks_that_a_program_starts_get_its_sigterm(pods, command, ending):
    group = await pods.start(files={"train.py": SPAWNS}, command=command, launch="PerPod")
    group.order_run()
    await group.get("ready-0"), await group.get("ready-1")
    order_drain(group) if ending == "drain" else group.order_stop()
    await group.get("asked-0"), await group.get("asked-1")
    group.put("save")
    [state] = await group.ended()
    assert (state.succeeded, state.failure) == (False, None)
    assert {"saved-0", "saved-1"} <= set(os.listdir(group.shared))
    assert not (group.shared / "went-on").exists()


async def test_a_drain_lets_a_program_with_no_handler_complete_its_save(pods):
    group = await pods.script(program(WRITES + "    write(); get('never')"))
    group.order_run()
    await group.get("ready")
    order_drain(group)
    await drained(group)
    assert (group.shared / "weights").read_text() == "1"


@pytest.mark.parametrize("command", COMMANDS)
async def test_a_handler_can_report_though_the_program_is_mostly_within_report(pods, run, command):
    source = """
        import signal

        class Slow(dict):
            def items(self):
                reading.append(put("training"))
                time.sleep(0.2)
                reading.clear()
                return super().items()

        def save(*_):
            assert not reading
            trainshed.report({}, shard(1), "last")

        reading = []
        signal.signal(signal.SIGTERM, save)
        while True:
            trainshed.report(Slow(loss=1))
            time.sleep(0.001)
    """
    files = {"train.py": program(source)}
    group = await pods.start(files=files, command=command, storage_path=str(run.parent))
    group.order_run()
    await group.get("training")
    order_drain(group)
    await drained(group)
    assert kept(run) == ["last"], group.logs()


def test_only_a_file_that_is_being_written_anew_is_a_save(tmp_path):
    def counts(name, mode, age_s=0, content=b""):
        (tmp_path / name).touch()
        with open(tmp_path / name, mode, buffering=0) as file:
            content and file.write(content)
            now = os.stat(file.name).st_mtime
            os.utime(file.name, (now, now - age_s))
            return open_files._is_save(f"/proc/self/fd/{file.fileno()}", 60)

    assert all(counts(name, "wb") for name in ("model.pt", "state.json", "dialog.bin", ".tmpA1"))
    logs = ("train.log", "log_0", "metrics.csv", "events.out.tfevents.1.pod", "run.wandb", "a.lock")
    assert not any(counts(name, "wb") for name in logs)
    assert not counts("steps-0", "wb", content=b"step 1\nstep 2\n")
    assert counts("steps-0", "wb", content=b"\x80\x04\n")
    assert counts("trainer_state.json", "wb", content=b"{\n")
    assert not any([counts("a.pt", "rb"), counts("a.pt", "ab"), counts("a.pt", "r+b", 100)])


TEMPORARY = """
    import pathlib, tempfile, helpers
    cache = pathlib.Path(tempfile.gettempdir(), "torchinductor_me")
    if not cache.exists():
        cache.mkdir()
        tempfile.mkdtemp(dir=cache)
        with tempfile.TemporaryDirectory(prefix="checkpoint-") as directory:
            pathlib.Path(directory, "weights").touch()
            tempfile.NamedTemporaryFile(suffix=".pt", delete=False).close()
            for _ in range(400):
                tempfile.NamedTemporaryFile().close()
            helpers.put("pid", __import__("os").getpid())
            helpers.get("never")
    helpers.put("result", tempfile.mkdtemp())
"""


@pytest.mark.parametrize("command", COMMANDS)
async def test_a_restart_leaves_no_temporary_checkpoint_and_keeps_caches(pods, tmp_path, command):
    (temp := tmp_path / "temp").mkdir()
    files, env = {"train.py": TEMPORARY}, {"TMPDIR": str(temp)}
    group = await pods.start(files=files, command=command, env=env)
    group.order_run()
    pid = await group.get("pid")
    (temp / "tmpsidecar1").mkdir()
    assert len(os.listdir(temp)) == 4
    assert len(os.listdir(group[0].root / "scratch" / "temporary")) < 300
    os.kill(pid, signal.SIGKILL)
    await group.ended()
    assert sorted(os.listdir(temp)) == ["tmpsidecar1", "torchinductor_me"]
    assert len(os.listdir(temp / "torchinductor_me")) == 1
    await group.succeed(attempt=2)
    assert os.path.isdir(await group.get("result"))
