"""Begins and ends the one session of this process.

`run` wraps a training function in one. A script that just calls `trainshed.report` gets one on its
first call, without a collective, since only some ranks may be making that call.
"""

import atexit
import contextlib
import dataclasses
import os
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from trainshed import context, errors
from trainshed.training.session import Outcome, Session
from trainshed.training.settings import RunSettings
from trainshed.worker import briefing, channel, control, draining, exits, failures
from trainshed.worker.packets import Kind, Pattern

if TYPE_CHECKING:
    from trainshed.backends import BackendConfig

_current: Session | None = None
_starting = threading.RLock()


def run(
    train: Callable[[], object], backend_config: "BackendConfig", settings: RunSettings
) -> Outcome:
    """Set up storage, hooks, the backend and datasets around `train`. Every rank calls this."""
    global _current
    context.name_run(settings.name)
    session = _current = _open(settings)
    try:
        channel.collective("open_run", Pattern.BARRIER)  # rank 0 can answer from here on
        session.join()
        channel.collective("probe_storage", Pattern.BARRIER)
        session.begin()
        train_context, backend = context.get_context(), backend_config.backend_cls()
        backend.on_start(train_context, backend_config)
        backend.on_training_start(train_context, backend_config)
        with _shards(settings):
            value = None
            try:
                with backend_config.train_func_context():
                    value = train()
            except SystemExit as request:
                if request.code or session.is_inherited:
                    raise
            if session.is_inherited:
                sys.exit(0)
            outcome = session.finish(value)
        # Not after a failure: shutting down may wait for ranks that will never come.
        backend.on_shutdown(train_context, backend_config)
    except BaseException as error:
        if not session.is_inherited:
            session.lifecycle.fail(error)
        raise
    session.lifecycle.shut_down()
    if draining.was_told():
        draining.end()  # a driver script must not go on past fit() with a half-trained model
    return outcome


def current() -> Session:
    global _current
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


def _open(settings: RunSettings) -> Session:
    if replica := briefing.replica():
        from trainshed.training.replica_session import ReplicaSession  # it loads asyncio

        return ReplicaSession(settings, replica)
    return Session(settings)


def _end_job(error: errors.PermanentError) -> None:
    """A script that caught the error would train on without checkpoints, and seem to succeed."""
    failure = failures.from_exception(error, context.get_context().get_replica_rank(), time.time())
    if failure:
        channel.send(Kind.FATAL, dataclasses.asdict(failure))


def _settings_of_script() -> RunSettings:
    brief = briefing.current()
    if brief is None:
        directory = tempfile.mkdtemp(prefix="trainshed-")
        atexit.register(_leave_local_storage, directory)
        return RunSettings(name=context.get_context().get_experiment_name(), storage_path=directory)
    # Any other process of rank 0 would take the run away from the worker.
    channel.require("the training API")
    return RunSettings.from_job(dataclasses.replace(brief.job, datasets={}))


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


def _shards(settings: RunSettings) -> contextlib.AbstractContextManager[object]:
    if not settings.datasets:
        return contextlib.nullcontext()
    from trainshed.ray_adapter import data

    return data.shards(settings.datasets, settings.datasets_to_split)
