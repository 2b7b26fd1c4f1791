import pytest

from trainshed.protocol import framing
from trainshed_operator.workers.agents import agent_state


@pytest.mark.parametrize("document", [{"attempt": "many"}, {"phase": "dancing"}, {"failure": {}}])
def test_a_malformed_state_breaks_only_the_connection(document):
    with pytest.raises(framing.ProtocolError):
        agent_state.parse(document)


def test_a_state_from_a_newer_agent_is_read():
    assert agent_state.parse({"attempt": 2, "novelty": True}).attempt == 2


def test_an_agents_messages_are_made_safe_to_store():
    failure = {"rank": 10**30, "reason": "a b\n", "summary": "file \udcff"}
    parsed = agent_state.parse({"failure": failure}).failure
    assert (parsed.rank, parsed.reason, parsed.summary) == (2**31 - 1, "Failed", "file ?")


def test_progress_is_cut_to_the_size_of_a_status():
    metrics = {f"{number}" + "k" * 1000: "v" * 1000 for number in range(1000)}
    checkpoint = {"path": "p" * 100_000, "metrics": metrics}
    told = {"metrics": metrics, "checkpoint": checkpoint, "failure_limits": {"max_failures": -7}}
    progress = agent_state.parse({"progress": told}).progress
    assert len(repr(progress)) < 12_000
    assert progress.failure_limits == {}


def test_steps_are_cut_to_the_size_of_a_status_and_of_a_date():
    long, metrics = "x" * 100_000, {f"{number}" + "k" * 1000: "v" * 1000 for number in range(99)}
    told = {"step": 10**30, "total": -1, "last_at": 1e300, "seconds": float("nan"), "loop": long}
    told |= {"metrics": metrics, "warnings": [long] * 99, "checkpoint": {"path": long}}
    state = agent_state.parse({"steps": told, "standby": {"memory": 10**30, "problem": long}})
    assert len(repr(state)) < 12_000
    steps = state.steps
    assert (steps.step, steps.total, steps.last_at, steps.seconds) == (2**53, 0, 1e10, 0)


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ('{"loss": NaN, "big": 1e999, "n": 3}', '{"loss": "NaN", "big": "1e999", "n": 3}'),
        ("18446744073709551616", '"18446744073709551616"'),
        ("[" * 500 + "]" * 500, '"(too large for a status: 1000 characters of JSON)"'),
        ("not JSON", None),
    ],
)
def test_a_return_value_is_one_that_kubernetes_can_store(text, kept):
    assert agent_state.parse({"progress": {"return_value": text}}).progress.return_value == kept
