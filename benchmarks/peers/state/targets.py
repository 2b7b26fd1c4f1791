"""The figures of the cases with S3, and what they must be. A target is judged if its cases ran."""

import itertools
import re
import statistics
from collections.abc import Iterator

from benchmarks.peers.targets import FRAMEWORKS, GOODPUT, MOST_REDONE, REDONE, Figures, Samples

PROGRAMS = (*FRAMEWORKS, "loop")
PEERS = (*(f"{name}-torchrun" for name in PROGRAMS), "loop-dcp", "loop-dlrover")
# A period takes minutes, so it is left out where another case saves in the same way.
WITH_GOODPUT = ("transformers", "loop", "transformers-torchrun", "loop-dcp", "loop-dlrover")
WAYS = ("report", "workdir")

HELD = "seconds held by a save"
AFTER_KILL = "seconds from a kill to the next step"
AFTER_LOSS = "seconds from a pod's loss to the next step"
READ = "MiB read from storage in a restart"
NODES = "nodes that had a rank when a pod was lost"
UP, DOWN = "seconds up", "seconds down"
STORED, RESTORED = "seconds until stored", "seconds from a pod's loss until read"
MEMORY, COPIES = "MiB more memory in a pod", "copies in a pod"

MOST_HELD_RATIO, MOST_RESTART_RATIO = 1.3, 1 / 3
MOST_READ_MIB = 1  # the run's records, and the answers to what is being stored
LEAST_GOODPUT = 92
MOST_SMALL_FILES_S = 5
MOST_GROWTH = 1.3  # of the time for each MiB, from one size to the next
MOST_MEMORY_MIB = 256  # at any size, since the copies are files
MOST_COPIES = {"report": 2, "workdir": 1}  # with the program's own
_RECORDS = 0.05  # of a copy

Verdicts = Iterator[tuple[bool, str]]


def faults(name: str) -> str:
    return f"state-faults:{name}:2"


def ram(program: str) -> str:
    return f"state-ram:{program}:2"


def small(way: str) -> str:
    return f"state-files:{way}:2"


def sizes(way: str) -> str:
    return f"state-sizes:{way}:2"


def at_size(what: str, mib: int) -> str:
    return f"{what}, at {mib} MiB"


def judge(figures: Figures) -> Verdicts:
    verdicts = {faults(name): _judge_program(name, figures) for name in PROGRAMS}
    for way in WAYS:
        verdicts[small(way)] = _judge_small(figures.get(small(way), Samples()))
        verdicts[sizes(way)] = _judge_sizes(way, figures.get(sizes(way), Samples()))
    for case in filter(figures.__contains__, verdicts):
        yield from ((met, f"{case}, {words}") for met, words in verdicts[case])


def _judge_program(name: str, figures: Figures) -> Verdicts:
    def median(case: str, what: str) -> float | None:
        values = figures.get(case, {}).get(what)
        return statistics.median(values) if values else None

    ours, torchrun = faults(name), faults(f"{name}-torchrun")
    for what, most in ((REDONE, MOST_REDONE), (READ, MOST_READ_MIB)):
        if values := figures[ours].get(what):
            yield _at_most(what, max(values), most)
    # torchrun has no spare, so a lost pod too is held against its restart in place.
    for what, peer, theirs, most in (
        (HELD, ram(name), HELD, MOST_HELD_RATIO),
        (HELD, torchrun, HELD, 1),
        (AFTER_KILL, torchrun, AFTER_KILL, MOST_RESTART_RATIO),
        (AFTER_LOSS, torchrun, AFTER_KILL, MOST_RESTART_RATIO),
    ):
        if (mine := median(ours, what)) is not None and (other := median(peer, theirs)):
            yield _at_most(f"{what}, over {peer}", mine / other, most)
    if (goodput := median(ours, GOODPUT)) is not None:
        yield goodput >= LEAST_GOODPUT, f"{GOODPUT}: {goodput:.1f}; wants at least {LEAST_GOODPUT}"
        for peer in map(faults, PEERS):
            if (other := median(peer, GOODPUT)) is not None:
                yield goodput > other, f"{GOODPUT}: {goodput:.1f}; wants over {other:.1f} of {peer}"


def _judge_small(samples: Samples) -> Verdicts:
    for what, values in samples.items():
        yield _at_most(what, statistics.median(values), MOST_SMALL_FILES_S)


def _judge_sizes(way: str, samples: Samples) -> Verdicts:
    mibs = sorted({int(re.findall(r"\d+", what)[-1]) for what in samples})
    for what, (less, more) in itertools.product((STORED, RESTORED), itertools.pairwise(mibs)):
        first, second = (statistics.median(samples[at_size(what, n)]) / n for n in (less, more))
        yield _at_most(f"{what}, for each MiB at {more} over {less}", second / first, MOST_GROWTH)
    for what, most in ((MEMORY, MOST_MEMORY_MIB), (COPIES, MOST_COPIES[way] + _RECORDS)):
        yield _at_most(what, max(max(samples[at_size(what, mib)]) for mib in mibs), most)


def _at_most(what: str, value: float, most: float) -> tuple[bool, str]:
    return value <= most, f"{what}: {value:.2f}; wants at most {most:.3g}"
