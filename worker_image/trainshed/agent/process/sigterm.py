"""Which of a worker's processes get SIGTERM, and in what order.

It goes to the program, and not to its loader's workers, which it may need to finish the step. What
started the program would die of the signal, or go on as if training had ended. So it is stopped
until the program is gone, and gets the signal then, as does the `tee` that the program writes to.
"""

import collections
import dataclasses
import signal
from collections.abc import Collection, Iterable, Iterator

from trainshed.agent.process import processes, scripts

_LOADER, _TORCHRUN = "pt_data_worker", "pt_elastic"  # torch's names for these processes


@dataclasses.dataclass
class Plan:
    programs: list[int] = dataclasses.field(default_factory=list)
    traps: list[int] = dataclasses.field(default_factory=list)  # shells that have asked for it
    held: list[int] = dataclasses.field(default_factory=list)  # parents first
    bystanders: list[int] = dataclasses.field(default_factory=list)

    @property
    def is_handled(self) -> bool:
        """Whether a program would do anything but die."""
        return any(map(processes.handles_sigterm, self.programs))

    def hold(self) -> None:
        send(self.held, signal.SIGSTOP)

    def release(self) -> None:
        send([*self.held, *self.bystanders], signal.SIGTERM)
        send(self.held, signal.SIGCONT)


def send(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        processes.send(pid, number)


def plan(root: int, workers: Collection[int]) -> Plan:
    """`workers` are the processes below `root`, or `root` itself, that run in our runner."""
    family = {one.pid: one for one in processes.family(root, workers) if not one.exiting}
    children = collections.defaultdict(list)
    for process in family.values():
        children[process.parent].append(process.pid)
    pythons = {pid for pid in family if pid in workers or processes.is_python(pid)}
    tops = [pid for pid, one in family.items() if one.parent not in family]

    def below(pids: Iterable[int], stop: Collection[int]) -> Iterator[int]:
        for pid in pids:
            yield pid
            if pid not in stop:
                yield from below(children[pid], stop)

    def own_ranks(pid: int) -> Iterator[int]:
        """`mp.spawn` leaves the training, and the handler, to the processes that it starts."""
        for child in children[pid]:
            # This helper holds the signal off while it starts, and then ignores it.
            is_tracker = b"multiprocessing.resource_tracker" in processes.read(child, "cmdline")
            if child in pythons and family[child].name != _LOADER and not is_tracker:
                yield from [child] if processes.handles_sigterm(child) else own_ranks(child)

    # An orphan is a daemon, such as Ray's, unless the script has started it.
    started = [*below([root] if root in family else [], pythons)]
    started += [pid for pid in below(tops, pythons) if pid in workers and pid not in started]
    found = [pid for pid in started if pid in pythons]
    found = [pid for pid in found if not processes.reads_a_pipe(pid)] or found
    if not found:
        return Plan(programs=started)
    made = Plan()
    for pid in found:
        if family[pid].name == _TORCHRUN:  # it would pass the signal on to the loaders too
            ranks = list(filter(pythons.__contains__, below(children[pid], pythons)))
        else:
            ranks = [] if processes.handles_sigterm(pid) else list(own_ranks(pid))
        made.programs += ranks or [pid]
    above = {one for pid in made.programs for one in processes.ancestors(pid, root)} & set(family)
    for pid in below(tops, made.programs):
        if pid in above and family[pid].name != _TORCHRUN:  # which serves its ranks' store
            traps = pid not in pythons and scripts.traps_sigterm(processes.script_of(pid))
            (made.traps if traps and processes.handles_sigterm(pid) else made.held).append(pid)
        elif (pid in started or pid in above) and pid not in made.programs:
            made.bystanders.append(pid)
    return made
