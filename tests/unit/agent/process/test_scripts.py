"""What a shell script does about a program's exit code, and so what a failure means."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainshed.agent.process import scripts
from trainshed.agent.process.scripts import Handling, Run
from trainshed.protocol.messages import Failure


@pytest.mark.parametrize(
    ("script", "handling"),
    [
        ("python train.py; echo done", Handling.NONE),
        ("python src/train.py 2>&1 | tee log", Handling.NONE),
        ("python train.py && echo ok\necho bye || true", Handling.NONE),
        ("python train.py || exit 2", Handling.NONE),
        ('python train.py\necho "it ended with $?"', Handling.NONE),
        ("# python train.py || true\npython train.py --note 'a || b'", Handling.NONE),
        ("if [ -f train.py ]; then python train.py; fi", Handling.NONE),
        ("python pretrain.py || true; python train.py", Handling.NONE),
        ("python train.py & wait", Handling.BACKGROUND),
        ("python train.py \\\n  --lr 1 || echo failed", Handling.CHECKED),
        ("if cd src && python train.py; then echo ok; fi", Handling.CHECKED),
        ("until python train.py; do sleep 1; done", Handling.CHECKED),
        ("for i in 1 2; do python train.py && break; done", Handling.CHECKED),
        ("python train.py\ncode=$?", Handling.CHECKED),
        ("python train.py | tee log; exit ${PIPESTATUS[0]}", Handling.CHECKED),
        ('python "$SCRIPT"', Handling.CHECKED),
        ("timeout 1h python train.py", Handling.TIMED),
        ("python train.py || true", Handling.IGNORED),
        ("(cd src; python train.py | tee log) || :", Handling.IGNORED),
    ],
)
def test_handling(script, handling):
    assert scripts.handling_of("src/train.py", ["", script]) is handling


@pytest.mark.parametrize("target", ["-c", "pip", "/usr/bin/pip3.11"])
def test_a_chore_may_fail(target):
    assert scripts.handling_of(target, [f"python {target} x; echo"]) is Handling.CHECKED


@pytest.mark.parametrize(
    ("script", "traps"),
    [
        ("trap 'kill $pid' INT TERM", True),
        ("f() { trap save sigterm; }", True),
        ("trap 'kill -TERM $pid' EXIT", False),
        ("echo trap x TERM", False),
    ],
)
def test_traps(script, traps):
    assert scripts.traps_sigterm(script) is traps


@settings(derandomize=True, max_examples=300)
@given(st.lists(st.sampled_from([*"\n;&|()!'\"#\\", "&&", "||", "if", "do", "trap", "a.py", "$?"])))
def test_any_text_is_read(words):
    script = " ".join(words)
    handling = scripts.handling_of("a.py", [script])
    assert "a.py" in words or handling is Handling.CHECKED
    assert not scripts.traps_sigterm(script)


def run(handling=Handling.NONE, *, trained=False, reason="Exception"):
    failure = reason and Failure(rank=0, reason=reason, summary="")
    return Run(name="a.py", handling=handling, trained=trained, ended=True, failure=failure)


TRAINED = run(trained=True, reason=None)


@pytest.mark.parametrize(
    ("runs", "code", "blamed"),
    [
        ([run(), run(reason=None)], 0, 0),
        ([run(), TRAINED], 0, None),
        ([run(trained=True), TRAINED], 0, 0),
        ([run(), run(trained=True)], 1, 1),
        ([run(Handling.IGNORED)], 0, None),
        ([run(Handling.IGNORED)], 1, None),
        ([run(Handling.IGNORED, trained=True)], 0, 0),
        ([run(Handling.CHECKED, trained=True), TRAINED], 0, None),
        ([run(Handling.CHECKED)], 1, 0),
        ([run(Handling.CHECKED)], 3, None),
        ([TRAINED, run()], 1, 1),
        ([run(Handling.BACKGROUND)], 0, 0),
        ([run(Handling.BACKGROUND, reason="Signal")], 0, None),
        ([run(Handling.TIMED, trained=True, reason="Signal")], 0, None),
        ([run(Handling.TIMED, trained=True)], 0, 0),
    ],
)
def test_who_is_blamed(runs, code, blamed):
    assert scripts.cause_of_exit(runs, code) is (None if blamed is None else runs[blamed])


@pytest.mark.parametrize("has_failed", [False, True])
def test_a_monitor_does_not_hide_a_failure_in_the_background_for_ever(has_failed):
    failure = Failure(rank=0, reason="Exception", summary="raised ImportError", time=0)
    monitor = scripts.Run(name="monitor.py", handling=scripts.Handling.BACKGROUND)
    train = scripts.Run(name="train.py", handling=scripts.Handling.BACKGROUND, ended=True)
    train.failure = failure if has_failed else None
    assert monitor in scripts.left_to_run([monitor, train], exited_at=1, now=60)
    assert (monitor in scripts.left_to_run([monitor, train], exited_at=1, now=600)) != has_failed
