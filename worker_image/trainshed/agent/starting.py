"""From an attempt's order to its workers' processes."""

import asyncio
import os
from collections.abc import Callable

from trainshed.agent import log
from trainshed.agent.launch import commands, environment, shims, spawning
from trainshed.agent.parts import Parts
from trainshed.launchers import world
from trainshed.protocol.headings import Heading
from trainshed.runtime.attempt_config import AttemptConfig

# It is given the process, its ranks, and whether the pod has other processes beside it.
OnStart = Callable[[spawning.Process, range, bool], None]


async def start_workers(
    parts: Parts, config: AttemptConfig, master_port: int, on_start: OnStart
) -> None:
    pod, size, replica = parts.pod, config.assignment.world_size, config.assignment.replica
    program = commands.resolve(pod.job, pod.work_dir, os.environ)
    commands.check_size(program, config)
    group = (replica.index, replica.count) if replica else None
    log.announce(Heading(config.attempt, config.ranks, size, group))
    for note in program.notes:
        log.say(note)
    environment.publish(pod, config, master_port)
    shared = environment.for_pod(pod, config, master_port, os.environ)
    if replica:
        shared |= await parts.gateway.open(replica)
    if isinstance(program.command, tuple):
        shared |= shims.install(pod, shared)
    parts.standbys.begin(config, is_script=isinstance(program.command, tuple))
    groups = [config.ranks] if program.per_pod else [range(r, r + 1) for r in config.ranks]

    async def start(local_rank: int, ranks: range) -> None:
        if program.per_pod:
            own = environment.for_launcher(config, master_port)
        else:
            own = environment.for_worker(config, local_rank)
            if pod.job.command:
                defaults = world.Place(config, master_port).torchrun_defaults()
                own |= {name: value for name, value in defaults.items() if name not in shared}
        request = spawning.Request(program, local_rank, shared | own, pod)
        on_start(await spawning.start(request, parts.tree, parts.standbys), ranks, len(groups) > 1)

    # Side by side, since each standby first looks for what has changed on disk.
    starting = [asyncio.create_task(start(*each)) for each in enumerate(groups)]
    try:
        await asyncio.gather(*starting)
    finally:
        for task in starting:
            task.cancel()
