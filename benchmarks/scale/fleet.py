"""Many jobs at once: their creation, the operator at rest, restarts, and a change of leader."""

import argparse
import asyncio
import itertools
import time
from collections.abc import Iterator

from benchmarks.scale import api, rig, targets
from benchmarks.scale.api import TRAIN_JOBS
from benchmarks.scale.figures import Figures
from benchmarks.scale.operators import Operator
from benchmarks.scale.relisting import Relay
from benchmarks.scale.rig import Rig

MOST_RELISTS = 3
RESTARTS_S = 30


async def tenth(options: argparse.Namespace, figures: Figures) -> None:
    jobs = max(options.jobs // 10, 1)
    async with rig.set_up(jobs * options.pods) as cluster:
        await _start_and_rest(cluster, jobs, options, figures)


async def whole(options: argparse.Namespace, figures: Figures) -> None:
    async with rig.set_up(options.jobs * options.pods) as cluster:
        leader = await _start_and_rest(cluster, options.jobs, options, figures)
        victims = itertools.cycle(cluster.agents.by_job)
        times = await _restart_for(RESTARTS_S, cluster, victims, options.restarts)
        figures.note_p99(targets.RESTART, times)

        relay = Relay(cluster.api)
        leader = await _change_leader(cluster, leader, relay, figures)
        await _restart_during_relists(cluster, relay, victims, options.restarts, figures)
        await _settle(leader)
        await _report(cluster, leader, options.report_s, figures)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(_keep_reporting(cluster, options.report_s, first=options.report_s))
            tasks.create_task(leader.scrape_for(options.report_s))
            times = await _restart_for(options.report_s, cluster, victims, options.restarts)
        figures.note_p99(targets.BUSY_RESTART, times)


async def _start_and_rest(
    cluster: Rig, jobs: int, options: argparse.Namespace, figures: Figures
) -> Operator:
    operator, pods = await cluster.start_operator(), jobs * options.pods
    figures.note("operator MiB with no jobs", operator.resident_mib())
    empty_mib, cpu, plane = operator.resident_mib(), operator.cpu_s(), rig.control_plane_cpu_s()
    manifests = (rig.train_job(f"job-{number}", options.pods) for number in range(jobs))
    seconds = await cluster.create(TRAIN_JOBS, manifests, pods)
    spent = f"operator {operator.cpu_s() - cpu:.1f}"
    spent += f", API server and etcd {rig.control_plane_cpu_s() - plane:.1f}"
    figures.note(targets.CREATION, seconds, f"CPU s: {spent}")

    simulator = time.process_time()
    await cluster.start_nodes()
    await cluster.wait_until_training(pods)
    writes = await _settle(operator)
    aside = f"{writes / jobs:.0f} writes a job; the simulator's CPU ms per pod: "
    aside += f"{1000 * (time.process_time() - simulator) / pods:.1f}"
    figures.note(targets.START_CPU, 1000 * (operator.cpu_s() - cpu) / pods, aside)

    cpu = operator.cpu_s()
    await asyncio.sleep(options.rest_s)
    cores, resident = (operator.cpu_s() - cpu) / options.rest_s, operator.resident_mib()
    figures.note(targets.REST_CORES, cores)
    figures.note(targets.REST_CPU, 1e6 * cores / pods)
    figures.note(targets.REST_WRITES, (await operator.metrics()).writes - writes)
    figures.note(targets.RESIDENT, resident, f"peak {operator.peak_mib():.0f}")
    figures.note(targets.POD_MEMORY, 1024 * (resident - empty_mib) / pods)
    return operator


async def _settle(operator: Operator) -> float:
    """Wait for the last statuses and Events. Returns how many writes there have been."""
    counts = [-1.0]

    async def is_quiet() -> bool:
        await asyncio.sleep(2)
        counts.append((await operator.metrics()).writes)
        return counts[-1] == counts[-2]

    await api.until(is_quiet, "the operator to stop writing")
    return counts[-1]


async def _change_leader(cluster: Rig, old: Operator, relay: Relay, figures: Figures) -> Operator:
    """The worst case: a leader that freezes gives no word, so its Lease must run out."""
    began = time.monotonic()
    new = Operator(await relay.open(cluster.kubeconfig), port=8081)
    await api.until(lambda: new.has_logged("standing by") and relay.watching.is_set(), "a standby")
    figures.note("seconds until a standby is warm", time.monotonic() - began)
    before = await cluster.statuses()

    old.process.suspend()
    frozen_at, agents = time.monotonic(), cluster.agents.by_address.values()
    await new.wait_to_lead()
    waited = time.monotonic() - frozen_at
    await api.until(lambda: all(a.reached_at > frozen_at for a in agents), "all to be adopted")

    async def has_heard_all() -> bool:
        return not (await new.metrics()).total("queue_depth")

    await api.until(has_heard_all, "the new leader's passes")
    figures.note(targets.ADOPTION, time.monotonic() - frozen_at, f"{waited:.1f} until it led")
    old.process.kill()
    writes = await _settle(new)
    pairs = zip(before, await cluster.statuses(), strict=True)
    changed = sum((a["attempt"], "Running") != (b["attempt"], b["state"]) for a, b in pairs)
    figures.note(targets.RESTARTED, changed, f"{writes:.0f} API writes")
    figures.note("the new leader's MiB", new.resident_mib(), f"peak {new.peak_mib():.0f}")
    return new


async def _restart_for(
    seconds: float, cluster: Rig, victims: Iterator[str], wanted: int
) -> list[float]:
    times, began = [], time.monotonic()
    for number in range(wanted):
        await asyncio.sleep(began + number * seconds / wanted - time.monotonic())
        times.append(await cluster.agents.restart(next(victims)))
    return times


async def _restart_during_relists(
    cluster: Rig, relay: Relay, victims: Iterator[str], wanted: int, figures: Figures
) -> None:
    times, lengths = [], []
    while len(times) < wanted and len(lengths) < MOST_RELISTS:
        await relay.begin_relist()
        began = time.monotonic()
        while not relay.watching.is_set():
            times.append(await cluster.agents.restart(next(victims)))
        lengths.append(time.monotonic() - began)
    figures.note("seconds for a re-list, longest", max(lengths), f"of {len(lengths)}")
    figures.note_p99(targets.RELIST_RESTART, times)


async def _report(cluster: Rig, operator: Operator, seconds: int, figures: Figures) -> None:
    writes, cpu, began = (await operator.metrics()).writes, operator.cpu_s(), time.monotonic()
    await _keep_reporting(cluster, seconds, first=1)
    lasted = time.monotonic() - began
    figures.note("operator cores while all report", (operator.cpu_s() - cpu) / lasted)
    writes = (await operator.metrics()).writes - writes
    figures.note("API writes a second while all report", writes / lasted)


async def _keep_reporting(cluster: Rig, seconds: int, *, first: int) -> None:
    """Every worker calls `report()` at least once a second, so agents send all that they may."""
    agents, slices, began = list(cluster.agents.by_address.values()), 100, time.monotonic()
    for tick in range(seconds * slices):
        for agent in agents[tick % slices :: slices]:
            agent.report(first + tick // slices)
        await asyncio.sleep(began + (tick + 1) / slices - time.monotonic())
