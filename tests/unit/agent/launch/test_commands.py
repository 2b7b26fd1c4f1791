"""Reading a `command`."""

import contextlib
import dataclasses

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainshed import errors
from trainshed.agent.launch import commands
from trainshed.launchers import command_line, python_command
from trainshed.protocol.job import Job

WORDS = st.sampled_from(
    ["-m", "-c", "-u", "-W", "-Xdev", "-uc", "--", "-", "", "-V", "a.py", "--nnodes", "--no-python"]
) | st.text(max_size=4)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("python a.py -m x", "python a.py -m x"),
        (
            "/opt/bin/python3.11 -BOWerror -X dev -umpkg -c",
            "/opt/bin/python3.11 -BO -W error -X dev -u -m pkg -c",
        ),
        ("python -- -a.py", "python -- -a.py"),
        ("torchrun --nnodes 2 --standalone -r3 a.py --nnodes 3", "python3 a.py --nnodes 3"),
        ("/venv/bin/torchrun --nproc_per_node=2 -m pkg -m", "/venv/bin/python3 -m pkg -m"),
        ("python -O -m torch.distributed.run --mod pkg", "python -O -m pkg"),
        ("torchrun --no_python python a.py", "python a.py"),
    ],
)
def test_python_commands(command, expected):
    parsed = commands.interpret(command.split(), "PerWorker").command
    assert dataclasses.replace(parsed, spelling=()).argv() == expected.split()


@pytest.mark.parametrize(
    "command", ["python", "python -V", "python - a", "python -m", "python2 a.py", "ipython a.py"]
)
def test_other_commands_are_run_as_they_are(command):
    assert commands.interpret(command.split(), "PerWorker").command == tuple(command.split())


def test_launch_applies_to_all_but_torchrun():
    assert commands.interpret(["python", "spawns.py"], "PerPod").per_pod
    program = commands.interpret(["torchrun", "--no-python", "./run", "x"], "PerPod")
    assert (program.command, program.per_pod) == (("./run", "x"), False)


@pytest.mark.parametrize(("launchers", "pythons"), [("venv", "venv"), ("local", "system")])
def test_torchrun_runs_on_the_python_beside_it_or_else_the_paths(tmp_path, launchers, pythons):
    for name in ("venv/torchrun", "venv/python3", "local/torchrun", "system/python3"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch(0o755)
    command = [str(tmp_path / launchers / "torchrun"), "a.py"]
    job = Job(name="job", namespace="default", uid="uid", command=command)
    program = commands.resolve(job, tmp_path, {"PATH": str(tmp_path / "system")})
    assert program.command.argv() == [str(tmp_path / pythons / "python3"), "a.py"]


@settings(derandomize=True, max_examples=500)
@given(st.sampled_from(["python", "torchrun"]), st.lists(WORDS, max_size=6))
def test_any_command_is_read_and_the_runner_reads_it_the_same(first, rest):
    with contextlib.suppress(errors.PermanentError):
        command = commands.interpret([first, *rest], "PerWorker").command
        if isinstance(command, python_command.PythonCommand):
            assert python_command.parse(command.argv()) == command
            assert list(command.args) == rest[len(rest) - len(command.args) :]


@pytest.fixture(scope="module")
def real_parser():
    from torch.distributed import run

    return run.get_args_parser()


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.data())
def test_torchruns_flags_are_read_as_torchrun_reads_them(real_parser, data):
    actions = [a for a in real_parser._actions if a.option_strings and a.dest != "help"]
    arguments = []
    for action in data.draw(st.lists(st.sampled_from(actions), max_size=5)):
        flag = data.draw(st.sampled_from(action.option_strings))
        value = next(iter(action.choices or ["1"]))
        forms = [[flag]] if action.nargs == 0 else [[flag, value], [f"{flag}={value}"]]
        arguments += data.draw(st.sampled_from(forms))
    arguments += ["a.py", *data.draw(st.lists(st.sampled_from(["-m", "--nnodes", "x"])))]
    real, ours = real_parser.parse_args(arguments), command_line.parse(arguments)
    assert (ours.target, list(ours.args)) == (real.training_script, real.training_script_args)
    assert (ours.module, ours.no_python) == (real.module, real.no_python)
