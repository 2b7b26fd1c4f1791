"""The exit code that podFailurePolicy sees, however the worker was started."""

import pytest

from trainshed_operator.controller.core.group import Member
from trainshed_operator.controller.core.observation import Agent
from trainshed_operator.controller.failures import root_cause

EXITS, RAISES = "raise SystemExit(42)", "raise ValueError()"


def code_of(state):
    member = Member(0, "0-0", "pod-0-0", None, Agent(), None, state)
    return root_cause.find([member], 1, announced=False).exit_code


@pytest.mark.parametrize(
    ("script", "source", "code"),
    [
        ("torchrun train.py | tee log", EXITS, 42),
        ("python train.py || exit 1", EXITS, 42),
        ("python train.py || exit 7", RAISES, 7),
        ("python train.py; python -c 'exit(2)'", EXITS, 42),
        ("python train.py", "import os; os.kill(os.getpid(), 9)", 137),
    ],
)
async def test_in_a_script(pods, script, source, code):
    group = await pods.start(files={"train.py": source}, command=["sh", "-c", script])
    [state] = await group.run()
    assert code_of(state) == code
