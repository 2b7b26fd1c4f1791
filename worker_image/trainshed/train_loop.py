"""Runs a training function, with the storage, hooks, backend and datasets set up around it."""

import contextlib
import sys
from collections.abc import Callable

from trainshed import context
from trainshed.backends import BackendConfig
from trainshed.ipc import channel, draining
from trainshed.ipc.packets import Pattern
from trainshed.training import worker_session
from trainshed.training.session import Outcome
from trainshed.training.settings import RunSettings


def run(
    train: Callable[[], object],
    backend_config: BackendConfig,
    settings: RunSettings,
    shards: contextlib.AbstractContextManager[object] | None = None,
) -> Outcome:
    """Every rank calls this. It enters `shards` once the backend has started."""
    context.name_run(settings.name)
    session = worker_session.start(settings)
    try:
        channel.collective("open_run", Pattern.BARRIER)  # rank 0 can answer from here on
        session.join()
        channel.collective("probe_storage", Pattern.BARRIER)
        session.begin()
        train_context, backend = context.get_context(), backend_config.backend_cls()
        backend.on_start(train_context, backend_config)
        backend.on_training_start(train_context, backend_config)
        with shards or contextlib.nullcontext():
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
