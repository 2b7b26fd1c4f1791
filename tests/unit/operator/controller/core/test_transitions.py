"""The phases' table holds every change that the rules make, and no other."""

import copy
import dataclasses

import pytest

from tests.unit.operator.controller.world import World, started
from trainshed_operator.api.status import TERMINAL_STATES, Phase
from trainshed_operator.controller.core import transitions
from trainshed_operator.controller.core.draft import Draft


def restart(world):
    world.fail(0)


def resize(world):
    world.resize(1)
    world.settle()
    world.reach_checkpoint()


def resize_and_take_it_back(world):
    world.resize(1)
    world.settle()
    world.resize(2)


def restart_with_a_launch_that_no_agent_takes(world):
    world.fail(0)
    while world.status.controller.phase is not Phase.PLACING:
        world.act(world.write())
    world.deaf |= world.pods.keys()


def edit_while_pods_are_placed(world):
    world.fail(0)
    while world.status.controller.phase is not Phase.PLACING:
        world.act(world.write())
    world.revision = "second"


def abort(world):
    world.edit(abort=True)


def suspend(world):
    world.edit(suspend=True)


def fail_a_callback(world):
    world.once = {"callback_error": "a callback raised"}


def spoil_the_spec(world):
    world.job = dataclasses.replace(world.job, spec_error="spec.image is no text")


def restore_the_status(world):
    for name in world.agents:
        world.tell(name, attempt=9)


def moments(world):
    """A copy of the world before each step, until it has come to rest."""
    for _ in range(15):
        yield copy.deepcopy(world)
        stored = world.status
        world.act(world.write())
        if world.status == stored and world.wake_at:
            world.now = world.wake_at


def test_an_interruption_in_any_phase_keeps_to_the_table_and_every_entry_is_used(monkeypatch):
    taken, enter = set(), Draft.enter

    def note(draft, phase, *hooks):
        taken.add((draft.controller.phase, phase))
        enter(draft, phase, *hooks)

    monkeypatch.setattr(Draft, "enter", note)
    worlds = list(moments(World()))
    for course in (
        restart,
        resize,
        resize_and_take_it_back,
        restart_with_a_launch_that_no_agent_takes,
        edit_while_pods_are_placed,
        suspend,
        abort,
    ):
        world = started(maxFailures=1)
        course(world)
        worlds += moments(world)
    for interrupt in (abort, suspend, fail_a_callback, spoil_the_spec, restore_the_status):
        for world in copy.deepcopy(worlds):
            interrupt(world)
            world.settle()
            abort(world)
            assert world.wait(60).state in TERMINAL_STATES

    assert taken == {(a, b) for a in Phase for b in Phase if transitions.allows_phase(a, b)}


def test_a_rule_cannot_step_outside_the_table():
    world = started()
    draft = Draft(world.job, world.observe(), world.now)
    with pytest.raises(AssertionError, match="Training -> Placing is not in the table"):
        draft.enter(Phase.PLACING)
