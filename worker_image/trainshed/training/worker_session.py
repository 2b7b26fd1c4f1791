"""Begins and ends the one session of this process.

`train_loop` starts one for a training function. A script that just calls `trainshed.report` gets
one on its first call, without a collective, since only some ranks may be making that call.
"""

import atexit
import dataclasses
import os
import shutil
import sys
import tempfile
import threading
import time
from typing import Any

from trainshed import errors
from trainshed.ipc import channel, control, rpc
from trainshed.ipc.packets import Kind
from trainshed.runtime import attempt_config, background, exits, failures, ranks
from trainshed.training.replica_session import ReplicaSession
from trainshed.training.session import Session
from trainshed.training.settings import RunSettings

_current: Session | None = None
_starting = threading.RLock()


def start(settings: RunSettings) -> Session:
    """The caller has the session join, begin and finish."""
    global _current
    _current = _open(settings)
    return _current


def current() -> Session:
    global _current
    if _current and background.is_current():
        return _current  # `begin` may be waiting for this very thread
    with _starting:
        if _current is None:
            try:
                session = _open(_settings_of_script())
                session.join()
            except errors.PermanentError as error:
                _end_job(error)
                raise
            _current = session
            control.at_end = _end_script
            # For a program that no runner of ours started: outside a job, or under a shell.
            atexit.register(_end_script_at_exit)
            exits.before_thread_pools_close(_await_uploads)
            session.begin()
        return _current


def answer(question: Any) -> object:
    """On rank 0, for another rank. A script may have no session yet."""
    return current().answer(question)


def _open(settings: RunSettings) -> Session:
    rpc.serve(answer)
    if replica := attempt_config.replica():
        return ReplicaSession(settings, replica)
    return Session(settings)


def _end_job(error: errors.PermanentError) -> None:
    """A script that caught the error would train on without checkpoints, and seem to succeed."""
    failure = failures.from_exception(error, ranks.current().rank, time.time())
    if failure:
        channel.send(Kind.FATAL, dataclasses.asdict(failure))


def _settings_of_script() -> RunSettings:
    config = attempt_config.current()
    if config is None:
        directory = tempfile.mkdtemp(prefix="trainshed-")
        atexit.register(_leave_local_storage, directory)
        return RunSettings(name=attempt_config.RUN_NAME_OUTSIDE_JOB, storage_path=directory)
    # Any other process of rank 0 would take the run away from the worker.
    channel.require("the training API")
    return RunSettings.from_job(config.job)


def _end_script(error: BaseException | None) -> None:
    session = _current
    if session is None or session.finished or session.is_inherited:
        return
    try:
        if error is None:
            session.finish()
    except BaseException as late:
        error = late
        raise
    finally:
        session.finished = True
        if error:
            session.lifecycle.fail(error)
    session.lifecycle.shut_down()


def _await_uploads() -> None:
    if _current and not (_current.finished or _current.is_inherited or exits.error()):
        _current.reporter.uploader.wait()


def _end_script_at_exit() -> None:
    try:
        _end_script(exits.error())
    except Exception as error:
        # Python would only print it, and exit with 0.
        print(f"trainshed: {error}", file=sys.stderr, flush=True)
        sys.stdout.flush()
        os._exit(1)


def _leave_local_storage(directory: str) -> None:
    if _current and _current.is_inherited:
        return
    if _current and _current.reporter.checkpoint:
        print(f"trainshed: this run's checkpoints are in {directory}", file=sys.stderr)
    else:
        shutil.rmtree(directory, ignore_errors=True)
