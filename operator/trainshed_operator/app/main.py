"""`trainshed-operator`: puts the parts together and runs them."""

import argparse
import asyncio
import contextlib
import datetime
import functools
import gc
import logging
import os
import resource
import signal
import sys
from collections.abc import Callable, Coroutine
from typing import Any, NoReturn

import uvloop
from kubernetes.aio.config import ConfigException

from trainshed_operator.api import limits
from trainshed_operator.api.gpu_defaults import GpuDefaults
from trainshed_operator.app import flags, health, http, startup
from trainshed_operator.app.leading import Leader
from trainshed_operator.callbacks import plugins, schedulers
from trainshed_operator.kube.api.api_health import ApiHealth
from trainshed_operator.kube.api.client import ApiError, Client, own_namespace
from trainshed_operator.kube.cache.node_leases import NodeLeases
from trainshed_operator.kube.leader import life_lock
from trainshed_operator.kube.leader.lease import Lease
from trainshed_operator.kube.reconcile.jobs import Jobs
from trainshed_operator.kube.services import Services
from trainshed_operator.kube.watch.resync import Resync
from trainshed_operator.kube.watch.watch_health import WatchHealth
from trainshed_operator.kube.watch.watches import Watches
from trainshed_operator.runtime import clock, logs, own_metrics, tasks
from trainshed_operator.workers.keys import Keys
from trainshed_operator.workers.manifests.settings import DEFAULT_ACCELERATORS, PodSettings

logger = logging.getLogger(__name__)

SHORTEST_RUN_S = 10  # so that a watch that keeps failing does not have all listed without pause


class StartError(Exception):
    pass


def main() -> None:
    # Or one job's deeply nested JSON would end the watch for all. Its spec is refused later.
    sys.setrecursionlimit(limits.STORED_DEPTH + 1000)
    options = flags.parse()
    logs.set_up(options.log_level, options.log_format)
    _raise_descriptor_limit()
    # At 10,000 pods a full collection stops the loop for over a second, and by default each large
    # list or scrape begins one. With this, one begins after a million new objects at the soonest.
    gc.freeze()
    gc.set_threshold(5_000, 3, 50)
    # While a thread renders a scrape, the loop waits this long for the GIL after each system call.
    sys.setswitchinterval(0.0002)
    try:
        uvloop.run(_run_until_signalled(options))
    except ConfigException as error:
        logger.critical("no cluster to run against; set KUBECONFIG (%s)", error)
        sys.exit(1)
    except (StartError, ApiError, plugins.PluginError, OSError) as error:
        logger.critical("%s", error)
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)


def _raise_descriptor_limit() -> None:
    """We hold a socket for every pod, and a container may start with a soft limit of 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard != resource.RLIM_INFINITY and soft < hard:
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


async def _run_until_signalled(options: argparse.Namespace) -> None:
    def stop() -> None:
        if not running.cancelling():
            logger.info("stopping")
            running.cancel()

    running = asyncio.create_task(_run(options, stop))
    _on_signal(stop)
    with contextlib.suppress(asyncio.CancelledError):
        await running


def _on_signal(handler: Callable[[], None]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, handler)


async def _run(options: argparse.Namespace, stop: Callable[[], None]) -> NoReturn:
    """kopf cannot be stopped cleanly once a watch has failed, so the process starts again."""
    started = clock.now()
    await _run_until_broken(options, stop)
    await asyncio.sleep(started + SHORTEST_RUN_S - clock.now())
    os.execv(sys.executable, sys.orig_argv)


async def _run_until_broken(options: argparse.Namespace, stop: Callable[[], None]) -> None:
    plugin_classes = plugins.load(options.callback)
    own_schedulers = [c for c in plugin_classes if issubclass(c, schedulers.SchedulerCallback)]
    scheduler_classes = [*schedulers.BUILT_IN, *own_schedulers]
    _check_gang_schedulers(options.gang_schedulers, scheduler_classes)
    async with contextlib.AsyncExitStack() as stack:
        api, lease_api = Client(), Client()
        for each in (api, lease_api):
            stack.push_async_callback(each.close)
            await each.log_in()
        api_health, watch_health = ApiHealth(), WatchHealth()
        jobs = Jobs(sorted(set(options.namespace)) or [None])
        lease = Lease(lease_api, own_namespace(), api_health)
        resync = Resync(api, jobs, watch_health)
        watches = Watches(api, jobs, watch_health, resync)
        checks = health.Health(api_health, watch_health)
        checks.stuck_checks.append(jobs.stuck)
        checks.stale_checks.append(resync.troubles)
        set_gauges = functools.partial(_set_gauges, lease, jobs, checks)
        serving = http.serving(options.port, checks, set_gauges)
        await stack.enter_async_context(serving)

        services = Services(
            client=api,
            pods=jobs.pods,
            positions=jobs.positions,
            notices=jobs.notices,
            ailments=jobs.ailments,
            nodes=NodeLeases(api, api_health),
            keys=Keys(await startup.prepare(api, jobs.namespaces, api_health)),
            pod_settings=_pod_settings(options),
            start_timeout=datetime.timedelta(seconds=options.start_timeout),
            built_in_callbacks=(),
            plugins=plugin_classes,
            schedulers=scheduler_classes,
            gang_schedulers={**schedulers.DEFAULT_GANG_SCHEDULERS, **options.gang_schedulers},
        )
        leader = Leader(lease=lease, jobs=jobs, resync=resync, health=checks, services=services)
        checks.stuck_checks.append(leader.stuck)
        scope = ", ".join(options.namespace) or "all namespaces"
        logger.info("watching TrainJobs in %s of %s", scope, api.configuration.host)

        def start(name: str, work: Coroutine[Any, Any, None]) -> None:
            stack.push_async_callback(tasks.cancel, checks.run_in_background(name, work))

        # A stop undoes these from the bottom up: it ends all acting, and then releases the Lease.
        stack.push_async_callback(watches.stop)
        await watches.start()
        _on_signal(stop)  # kopf has taken them
        start("resyncs the caches", resync.run_forever())
        start("orders the waiting jobs", jobs.positions.review_forever(jobs.wake))
        start("reports on health", checks.report_forever())
        stack.enter_context(life_lock.held(lease.identity))
        stack.push_async_callback(lease.release)
        start("campaigns", lease.campaign_forever(watches.warm))
        start("waits for the Lease", leader.lead_forever())
        logger.warning("%s, so the operator starts again", await watches.until_broken())
        _on_signal(lambda: os._exit(0))  # the loop's end would wait for kopf's tasks


def _set_gauges(lease: Lease, jobs: Jobs, checks: health.Health) -> None:
    own_metrics.LEADER.set(lease.is_held())
    own_metrics.JOBS.set(len(jobs))
    own_metrics.QUEUE_DEPTH.set(jobs.queue_depth())
    own_metrics.TROUBLES.set(len(checks.troubles(clock.now())))


def _pod_settings(options: argparse.Namespace) -> PodSettings:
    return PodSettings(
        worker_image=options.worker_image,
        gpu_resource=options.gpu_resource,
        gpu_defaults=GpuDefaults(
            cpu=options.cpu_per_gpu,
            memory=options.memory_per_gpu,
            device_class=options.gpu_device_class or None,
        ),
        accelerators={**DEFAULT_ACCELERATORS, **options.accelerators},
        scheduler_name=options.scheduler_name,
        pod_defaults=options.pod_defaults,
        default_storage=options.default_storage,
    )


def _check_gang_schedulers(
    chosen: dict[str, str], classes: list[type[schedulers.SchedulerCallback]]
) -> None:
    known = [each.name for each in classes if each is not schedulers.KueueCallback] + ["none"]
    for scheduler_name, callback in chosen.items():
        if callback not in known:
            raise StartError(
                f"--gang-schedulers maps {scheduler_name} to {callback!r}: use {', '.join(known)}"
            )
