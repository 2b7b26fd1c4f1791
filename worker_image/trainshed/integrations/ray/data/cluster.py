"""One attempt's Ray cluster: a raylet in each pod, the head in rank 0's, every worker a driver.

Nothing here ends the cluster. Its processes descend from the workers, so each agent ends its own
with the attempt.
"""

import atexit
import contextlib
import importlib
import os
import secrets
import signal
import sys
import threading
from collections.abc import Iterator

from trainshed import collectives, context, errors
from trainshed.backends import addresses
from trainshed.integrations.ray.data import node
from trainshed.ipc import channel, packets
from trainshed.runtime import attempt_config, exits

_member_pid: int | None = None


def ensure_cluster() -> None:
    """Form the job's Ray cluster, unless that is done, and connect to it. All ranks call this."""
    global _member_pid
    config = attempt_config.current()
    if not config or not config.job.start_ray:
        raise errors.PermanentError(
            "RayNotStarted", "needs a Ray cluster, and the job has none: set spec.startRay to true"
        )
    directory = node.directory(config)
    # A worker's own children inherit both variables, and only connect.
    has_token = os.environ.get("RAY_AUTH_TOKEN_PATH") == node.token_file(directory)
    if not (has_token and "RAY_ADDRESS" in os.environ):
        _form(config, directory)
        _member_pid = os.getpid()
        if not channel.in_runner:  # which would leave the cluster
            atexit.register(lambda: None if exits.error() else leave_cluster())
    _connect(config, directory)


def leave_cluster() -> None:
    """Wait until every rank is done: this pod may hold data or run tasks for the others."""
    if _member_pid == os.getpid():
        # If another rank has failed, or makes a call that we never will, it has the error to tell.
        with contextlib.suppress(errors.CollectiveError):
            channel.collective("finish", packets.Pattern.FINISH)


def _form(config: attempt_config.AttemptConfig, directory: str) -> None:
    channel.require("starting Ray")
    place = context.get_context()
    _configure(directory)
    head = addresses.exchange()[0]
    token = collectives.broadcast_from_rank_zero(secrets.token_hex(32))
    if place.get_local_rank() == 0:
        node.prepare(directory, token)
    if place.get_world_rank() == 0:
        node.start_head(config, directory, head.port)
    channel.collective("start_ray_head", packets.Pattern.BARRIER)
    if place.get_local_rank() == 0 and place.get_world_rank() != 0:
        node.join(config, directory, head)
    channel.collective("start_raylets", packets.Pattern.BARRIER)
    os.environ["RAY_ADDRESS"] = str(head)


def _configure(directory: str) -> None:
    """Set up this process, and so its children, for a cluster that takes only our token."""
    for other_cluster in ("RAY_ADDRESS", "RAY_AUTH_TOKEN", "RAY_REDIS_ADDRESS"):
        os.environ.pop(other_cluster, None)
    os.environ.update(
        RAY_AUTH_MODE="token",
        # A file, since programs and experiment trackers log their environment.
        RAY_AUTH_TOKEN_PATH=node.token_file(directory),
        RAY_USAGE_STATS_ENABLED="0",
    )
    os.environ.setdefault("RAY_TMPDIR", directory)
    os.environ.setdefault("RAY_enable_metrics_collection", "0")  # its port takes no token
    # They would flood the pod's log. A Ray Data that was imported earlier has read the variable.
    quiet = os.environ.setdefault("RAY_DATA_DISABLE_PROGRESS_BARS", "1") == "1"
    if quiet and "ray.data" in sys.modules:
        sys.modules["ray.data"].DataContext.get_current().enable_progress_bars = False
    try:
        ray = importlib.import_module("ray")
    except ImportError as error:
        raise errors.PermanentError(
            "RayUnavailable",
            f"cannot import ray with {sys.executable} ({error}): spec.datasets and spec.startRay "
            "need an image with ray[data]",
        ) from error
    native = ray._raylet
    if not hasattr(native, "AuthenticationTokenLoader"):
        raise errors.PermanentError(
            "RayUnavailable",
            f"has Ray {ray.__version__}, which has no token authentication, so anyone on the "
            "network could run code in its cluster: spec.datasets and spec.startRay need Ray 2.52 "
            "or newer",
        )
    # Ray may have been imported before these variables were set.
    native.Config.initialize("")
    native.AuthenticationTokenLoader.instance().reset_cache()


def _connect(config: attempt_config.AttemptConfig, directory: str) -> None:
    import ray
    from ray._private import worker  # `ray.init` is ours, and leads here

    if not ray.is_initialized():
        with _keeping_sigterm():
            worker.init(
                address=os.environ["RAY_ADDRESS"],
                namespace=config.job.name,  # so that ranks find each other's named actors
                # On the host's network, the address alone does not tell the pods apart.
                _node_ip_address=addresses.own_host(),
                _temp_dir=node.short_path(directory),
            )


@contextlib.contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Ray installs a handler of its own, but that signal is the program's."""
    handler = signal.getsignal(signal.SIGTERM)
    yield
    if handler is not None and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)
