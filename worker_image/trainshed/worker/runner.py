"""Runs the user's program in this process, and tells the agent how it failed."""

import faulthandler
import os
import sys
import time
from collections.abc import Sequence
from typing import NoReturn

from trainshed import errors
from trainshed.integrations import patches
from trainshed.integrations.ray import data
from trainshed.ipc import control, draining, rpc, stacks
from trainshed.launchers import python_command
from trainshed.runtime import attempt_config, entry, exits, failures, ranks
from trainshed.standby import recorder
from trainshed.worker import function, script, under_shell


def main(command: Sequence[str]) -> NoReturn:
    """Run a `python ...` command or, given none, the job's function.

    The environment, the working directory and the agent's socket must be in place.
    """
    faulthandler.enable()
    stacks.handle_signal()
    config = attempt_config.current()
    assert config, "only an agent starts a worker"
    # These are settled now, before the program can change the environment or start children.
    rank = ranks.current().rank
    parsed = python_command.parse(command) if command else None
    in_script = bool(parsed) and under_shell.claim_script_socket()
    agent = control.start(os.fsencode(parsed.target if parsed and parsed.kind != "-c" else "-c"))
    agent.rank = rank

    def hold_the_run() -> None:
        if parsed and rank == 0 and config.job.storage_path:
            rpc.serve(_answer)
            rpc.connect()  # another rank may be the first to ask for its checkpoint

    if in_script:
        # Any of a script's Pythons may be `pip`, or `prepare.py`, until it shows otherwise.
        control.on_probe.append(lambda probe: hold_the_run() if probe.trains else None)
        under_shell.tell_of_end(agent.announce_exit)
        draining.hold_the_shell_if_told(lambda: agent.has_reported)
    try:
        patches.install()
        recorder.start(parsed, config.job)
        if not in_script:
            if config.job.start_ray:
                data.ensure_cluster()
            hold_the_run()
        if parsed:
            _run_script(parsed)
        else:
            function.run(config.job)
    except SystemExit as request:
        if failure := failures.from_exception(request, rank, time.time()):
            agent.report(failure)
        else:
            data.leave_cluster()
        raise
    except BaseException as error:
        # A script may only be asking whether there is a module.
        is_plain = in_script and entry.is_unloadable(error)
        _fail(error.__cause__ if is_plain and error.__cause__ else error, rank, agent)
    data.leave_cluster()
    if not command:
        exits.abandon_threads_soon()
    sys.exit(0)


def _answer(question: object) -> object:
    from trainshed.training import worker_session  # only for programs that use the training API

    return worker_session.answer(question)


def _run_script(command: python_command.PythonCommand) -> None:
    ending: BaseException | None = None
    try:
        script.run(command)
    except BaseException as error:
        ending = error if not isinstance(error, SystemExit) or error.code else None
        raise
    finally:
        if control.at_end:
            control.at_end(ending)


def _fail(error: BaseException, rank: int, agent: control.Control) -> NoReturn:
    failure = failures.from_exception(error, rank, time.time())
    assert failure
    # A cause is reported first, since `sys.excepthook` may hang, and the agent then leaves us time
    # to exit. A collateral failure gets no such time.
    if not failure.collateral:
        agent.report(failure)
    try:
        _print(error)
    finally:
        agent.report(failure)
    sys.exit(1)


def _print(error: BaseException) -> None:
    if isinstance(error, errors.PermanentError):
        if error.__cause__:
            _print(error.__cause__)
        print(f"trainshed: this worker {error}", file=sys.stderr, flush=True)
    else:
        frames = failures.user_frames(error.__traceback__)
        sys.excepthook(type(error), error.with_traceback(frames), frames)
