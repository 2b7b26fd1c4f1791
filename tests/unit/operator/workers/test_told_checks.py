"""An agent's readings on their way to the controller."""

from trainshed.agent.server.masking import Mask
from trainshed.protocol import messages
from trainshed.protocol.checks import MAX_ROUNDS, Checks, Copy, Device, Reading
from trainshed.protocol.messages import AgentState, Preparation
from trainshed_operator.workers.agents import agent_state


def state(error, count=1, number=1.0):
    device = Device(name=error, speed=number, error=error)
    reading = Reading(round=1, devices=[device] * count, medium=error, speed=number, error=error)
    copies = [Copy(name=error, time=number, is_at_risk=True)] * count
    checks = Checks(patience_s=number, readings=[reading] * count, copies=copies)
    return AgentState(preparation=Preparation(checks=checks))


def test_their_errors_are_masked():
    [reading] = Mask(["hunter2"]).state(state("no hunter2")).preparation.checks.readings
    assert (reading.error, reading.devices[0].error) == ("no ***", "no ***")


def test_they_are_bounded():
    told = agent_state.parse(messages.to_json(state("\0" * 999, 70, 1e300))).preparation.checks
    reading, device = told.readings[0], told.readings[0].devices[0]
    assert (len(told.readings), len(reading.devices)) == (MAX_ROUNDS, agent_state.MAX_DEVICES)
    assert (told.patience_s, reading.speed, device.speed) == (300, 1e18, 1e18)
    assert (len(told.copies), len(told.copies[0].name)) == (agent_state.MAX_COPIES, 64)
    for text in (reading.error, reading.medium, device.error, device.name):
        assert (len(text) < 999, "\0" in text) == (True, False)
