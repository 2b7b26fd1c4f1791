import asyncio
import contextlib

import pytest

from tests.unit.operator.controller.world import World
from trainshed_operator.callbacks import ControllerCallback, WorkerGroupCallback, plugins
from trainshed_operator.callbacks.dispatcher import Dispatcher
from trainshed_operator.controller.core import group
from trainshed_operator.controller.core.hooks import Hook


def fire(classes, *hooks, may_act=lambda: True):
    world = World()
    world.start()
    dispatcher = Dispatcher(world.job, classes, may_act)
    dispatcher.open()
    dispatcher.fire(hooks, world.job, group.members(world.job, world.status, world.observe()), None)
    return dispatcher


def returning(base, hook, value):
    return type("Mine", (base,), {hook: lambda self, *args, **kwargs: value})


def test_blocks_unwind_in_reverse_and_a_new_operator_enters_before_it_leaves():
    seen = []

    def tracer(name):
        @contextlib.contextmanager
        def on_worker_group_start(self):
            seen.append(f"+{name}")
            yield
            seen.append(f"-{name}")

        return type(name, (WorkerGroupCallback,), {"on_worker_group_start": on_worker_group_start})

    fire([tracer("a"), tracer("b")], Hook.LEAVE_GROUP_START)
    assert seen == ["+a", "+b", "-b", "-a"]


def test_the_last_selector_that_is_not_empty_wins():
    hook = Hook.ON_START_WORKER_GROUP
    classes = [returning(ControllerCallback, hook, value) for value in ({"a": "1"}, {"b": "2"}, {})]
    assert fire(classes, hook).selector == {"b": "2"}


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ([{"a": [1]}], "one value for each"),
        ([{"a": [1, 2]}, {"a": [3, 4]}], "already returned 'a'"),
        ([{"a": [object(), 2]}], "not JSON serializable"),
    ],
)
def test_bad_context_args_are_blamed_on_their_callback(values, words):
    hook = Hook.BEFORE_INIT_TRAIN_CONTEXT
    error = fire([returning(WorkerGroupCallback, hook, value) for value in values], hook).error
    assert "Mine.before_init_train_context" in error
    assert words in error


def test_an_async_hook_is_awaited():
    class Async(ControllerCallback):
        async def before_controller_shutdown(self):
            raise ValueError("ran")

    assert "ValueError: ran" in fire([Async], Hook.BEFORE_CONTROLLER_SHUTDOWN).error


def test_an_unknown_plugin_is_named():
    with pytest.raises(plugins.PluginError, match="no callback 'nope'"):
        plugins.load(["nope"])


def test_a_callback_that_cannot_be_made_stops_the_next_start_but_not_a_running_job():
    class Broken(ControllerCallback):
        def __init__(self, context):
            raise ValueError("no licence")

    assert fire([Broken], Hook.AFTER_POLL).error is None
    assert "Broken.__init__ raised" in fire([Broken], Hook.BEFORE_RESIZE_DECISION).error


class UnprintableError(Exception):
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize("kind", [SystemExit, asyncio.CancelledError, UnprintableError])
@pytest.mark.parametrize("hook", ["__init__", Hook.BEFORE_RESIZE_DECISION.value])
def test_whatever_is_raised_is_blamed_on_the_plugin(kind, hook):
    def misbehave(*_):
        raise kind

    mine = type("Mine", (ControllerCallback,), {hook: misbehave, "entry_point": "audit"})
    error = fire([mine], Hook.BEFORE_RESIZE_DECISION).error
    assert error.startswith(f"plug-in audit: callback Mine.{hook} raised {kind.__name__}")


def test_an_error_keeps_a_urls_credentials_out_of_the_status():
    class Leaky(ControllerCallback):
        def before_controller_shutdown(self):
            raise OSError("cannot reach https://me:hunter2@db.example.com/runs")

    assert fire([Leaky], Hook.BEFORE_CONTROLLER_SHUTDOWN).error.endswith("//db.example.com/runs")


def test_a_leader_whose_term_ends_within_a_hook_calls_no_more():
    called = []

    class Slow(ControllerCallback):
        def before_controller_abort(self):
            called.append(self)

    hooks = [Hook.BEFORE_CONTROLLER_ABORT] * 2
    fire([Slow, Slow], *hooks, may_act=lambda: not called)
    assert len(called) == 1
