"""What is reported when a worker fails."""

import time

import pytest

from trainshed.runtime import failures


async def test_an_exception_is_reported_without_our_frames_and_stops_the_pod(pods):
    source = """
        import helpers, trainshed
        def step():
            raise ValueError("bad\\nbatch \\udc80\\0")
        def main():
            if trainshed.get_context().get_world_rank() == 1:
                step()
            helpers.get("never")
    """
    group = await pods.function(source, workers_per_pod=2)
    before = time.time()
    [state] = await group.run()
    failure = state.failure
    assert (failure.rank, failure.reason) == (1, "Exception")
    assert failure.summary == "raised ValueError: bad batch \ufffd\ufffd"
    assert [line.split()[-1] for line in failure.detail.splitlines() if "File" in line] == [
        "main",
        "step",
    ]
    assert before < failure.time < time.time()
    assert not any([failure.collateral, failure.permanent, state.succeeded])
    assert any(s.phase == "running" and s.failure for s in group[0].operator.states)
    assert "[rank 1] ValueError: bad" in group[0].log()


@pytest.mark.parametrize(
    ("body", "reason", "summary", "detail"),
    [
        ("sys.exit(3)", "ExitCode", "exited with code 3", ""),
        ("sys.exit('no data')", "ExitCode", "exited with code 1: no data", "no data"),
        ("os.write(2, b'oh'); os._exit(4)", "ExitCode", "exited with code 4", "oh"),
        ("os.kill(os.getpid(), 9)", "Signal", "was killed by SIGKILL", ""),
        ("ctypes.string_at(0)", "Signal", "was killed by SIGSEGV", "line 2 in main"),
        ("import absent", "Exception", "raised ModuleNotFoundError: No module named 'absent'", ""),
    ],
)
async def test_ways_to_fail(pods, body, reason, summary, detail):
    group = await pods.script(f"import ctypes, os, sys\ndef main(): {body}\nmain()")
    [state] = await group.run()
    assert (state.failure.reason, state.failure.summary) == (reason, summary)
    assert detail in state.failure.detail
    assert not any([state.failure.permanent, state.failure.collateral])


async def test_exit_zero_is_success_whatever_a_forked_child_did(pods):
    source = """
        import os, sys
        def main():
            if os.fork() == 0:
                raise ValueError("only a child")
            os.wait()
            sys.exit(0)
    """
    await (await pods.function(source)).succeed()


async def test_another_command_is_explained_by_its_stderr(pods):
    group = await pods.start(command=["sh", "-c", "seq 100000 >&2; echo disk full >&2; exit 2"])
    [state] = await group.run()
    assert state.failure.summary == "exited with code 2"
    assert state.failure.detail.endswith("100000\ndisk full")
    assert len(state.failure.detail) <= failures.MAX_DETAIL_CHARACTERS


FILES = {
    "broken.py": "def main(:",
    "needy.py": "import absent",
    "train.py": "value = 1\ndef two(a, b): pass\nasync def later(): pass",
    "plain.sh": "echo no interpreter line",
    "orphan.sh": "#!/no/such/shell",
}


@pytest.mark.parametrize(
    ("program", "said"),
    [
        ({"train_loop": "nowhere.train:main"}, ["no module 'nowhere.train'", "scratch/work"]),
        ({"train_loop": "train:main"}, ["no function 'main'", "work/train.py"]),
        ({"train_loop": "train:value"}, ["its type is int"]),
        ({"train_loop": "train:two"}, ["(a, b)", "the config or nothing"]),
        ({"train_loop": "train:later"}, ["would not run its body"]),
        ({"train_loop": "broken:main"}, ["SyntaxError", "broken.py, line 1"]),
        ({"train_loop": "needy:main"}, ["No module named 'absent'"]),
        ({"train_loop": "train:two", "framework": "mxnet"}, ["'mxnet'", "torch, torchft, none"]),
        ({"command": ["python", "gone.py"]}, ["work/gone.py: No such file"]),
        ({"command": ["python", "-m", "gone"]}, ["no module 'gone'"]),
        ({"command": ["python", "broken.py"]}, ["SyntaxError"]),
        ({"command": ["python", "needy.py"]}, ["No module named 'absent'"]),
        ({"command": ["python3.99", "train.py"]}, ["'python3.99' on its PATH", "/usr/bin"]),
        ({"command": ["python train.py"]}, ["no shell reads it"]),
        ({"command": ["./plain.sh"]}, ["not executable"]),
        ({"command": ["./orphan.sh"]}, ["check its #!"]),
        ({"command": ["torchrun", "--nnodes", "2"]}, ["no script"]),
        ({"command": ["true"], "files": {"../out.py": ""}}, ["'../out.py'", "relative path"]),
        ({"command": ["true"], "files": {"a": "", "a/b": ""}}, ["both a file and a directory"]),
    ],
    ids=str,
)
async def test_what_no_attempt_can_mend_is_permanent(pods, program, said):
    [state] = await (await pods.start(**{"files": FILES} | program)).run()
    assert state.failure.permanent
    assert [text for text in said if text not in state.failure.summary] == [], state.failure.summary


@pytest.mark.parametrize(
    "aftermath",
    [
        "finally: linger()",
        "except ValueError: linger(); raise",
        "finally: atexit.register(linger)",
    ],
)
async def test_a_stop_keeps_the_exception_of_a_worker_that_has_raised(pods, aftermath):
    source = f"""
        import atexit, helpers
        def linger():
            helpers.put("lingering")
            helpers.get("never")
        def main():
            try: raise ValueError("the cause")
            {aftermath}
    """
    group = await pods.function(source)
    group.order_run()
    await group.get("lingering")
    group.order_stop()
    [state] = await group.ended()
    assert state.failure.summary == "raised ValueError: the cause"


async def test_a_stop_does_not_blame_an_exception_that_was_handled(pods):
    source = """
        import helpers
        def main():
            try: open("checkpoint")
            except FileNotFoundError:
                helpers.put("from-scratch")
                helpers.get("never")
    """
    group = await pods.function(source)
    group.order_run()
    await group.get("from-scratch")
    group.order_stop()
    [state] = await group.ended()
    assert state.failure is None


async def test_a_stop_lets_a_wrapped_python_finish_failing(pods):
    script = "import atexit, time; atexit.register(time.sleep, 0.5); raise ValueError('the cause')"
    group = await pods.start(files={"train.py": script}, command=["sh", "-c", "python train.py"])
    group.order_run()
    await group[0].logged("ValueError: the cause")
    group.order_stop()
    [state] = await group.ended()
    assert state.failure.detail.endswith("ValueError: the cause")


class DistNetworkError(RuntimeError):
    pass


class DistBackendError(RuntimeError):
    pass


GLOO = "[../third_party/gloo/gloo/transport/tcp/pair.cc:534] "


@pytest.mark.parametrize(
    ("error", "collateral"),
    [
        (RuntimeError(GLOO + "Connection closed by peer [10.0.0.2]:4122"), True),
        (RuntimeError(GLOO + "Read error [10.0.0.2]:4122: Connection reset by peer"), True),
        (DistNetworkError("Connection reset by peer"), True),
        (DistNetworkError("Failed to recv, got 0 bytes. Connection was likely closed."), True),
        (DistBackendError("NCCL error: remote process exited or there was a network error"), True),
        (DistNetworkError("The server socket has failed to listen: EADDRINUSE"), False),
        (DistBackendError("NCCL error: unhandled cuda error"), False),
        (RuntimeError(GLOO + "op.preamble.length <= op.nbytes. 8 vs 4"), False),
        (RuntimeError("postgres: Connection reset by peer"), False),
        (ConnectionResetError(104, "Connection reset by peer"), False),
    ],
    ids=str,
)
def test_only_a_lost_peer_is_collateral(error, collateral):
    assert failures.from_exception(error, 0, 0).collateral is collateral
    wrapped = SystemExit(1)
    wrapped.__context__ = error
    assert failures.from_exception(wrapped, 0, 0).collateral is collateral
    stderr = f"[rank1]: {type(error).__name__}: {error}\ntorch.errors.ChildFailedError: \n"
    assert failures.with_output(failures.from_exit(1, 0, 0), stderr).collateral is collateral


def test_a_launcher_whose_worker_raised_is_not_collateral_for_its_other_workers():
    stderr = f"ValueError: the cause\nRuntimeError: {GLOO}Connection closed by peer\n"
    assert not failures.with_output(failures.from_exit(1, 0, 0), stderr).collateral


def test_a_huge_message_leaves_room_for_the_frames():
    with pytest.raises(ValueError, match="x") as caught:
        raise ValueError("x" * 1_000_000)
    failure = failures.from_exception(caught.value, 0, 0)
    assert len(failure.summary) == failures.MAX_SUMMARY_CHARACTERS
    assert "in test_a_huge_message" in failure.detail
