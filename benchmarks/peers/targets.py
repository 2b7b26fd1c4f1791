"""The figures' names, and what they must be. A target is judged if its cases were run.

A case is WHAT:LAUNCHER:WORKERS.
"""

import statistics
from collections.abc import Iterator

SIZES = (2, 8)
FRAMEWORKS = ("transformers", "lightning")
# Of each framework's program.
WARM_CASES = ("kill:{}", "kill:{}-shell", "kill:{}-accelerate", "vanish:{}-spare")

FIRST_STEP = "seconds to the first step"
STEP = "ms a step"
REPORT = "ms in a metrics-only report()"
SECONDS = "seconds to the next step"
REDONE = "steps redone"
GOODPUT = "goodput %"
GOODPUT_ERROR = "points between the status's goodput and ours"
TOLD_SECONDS = "seconds to the next step, by the status"
STANDBY_MEMORY = "MiB in standbys"
WITH_LEADER = "the operator's leader was cut off too"

FIRST_AGENT, OTHER_AGENT, IDLE_AGENT = AGENTS = (
    "rank 0's agent",
    "rank 1's agent",
    "an idle agent",
)
AGENT_CPU = {role: f"% of a core, {role}" for role in AGENTS}
AGENT_MEMORY = {role: f"MiB, {role}" for role in AGENTS}
MOST_AGENT_CPU, MOST_AGENT_MEMORY = 1, 40
MOST_START_RATIO, MOST_STEP_RATIO = 0.8, 1.04
LEAST_GOODPUT = 95
MOST_REDONE = 1  # after a rescue


class Samples(dict[str, list[float]]):
    """One case's values of each figure."""

    def add(self, what: str, *values: float) -> None:
        self.setdefault(what, []).extend(values)


Figures = dict[str, Samples]

_KILLED_PEERS = ("kill:torchrun", "kill:job-restarting", "kill:ray")
# Our case, its peers, the figure, and the most that its median may be of the best peer's.
_RATIOS = (
    *(
        (case.format(name), (f"kill:{name}-torchrun",), SECONDS, 1 / 8)
        for name in FRAMEWORKS
        for case in WARM_CASES
    ),
    *((f"step:{name}-unsaved", (f"step:{name}-unadapted",), STEP, 1.01) for name in FRAMEWORKS),
    ("start:trainshed", ("start:job",), FIRST_STEP, MOST_START_RATIO),
    ("step:trainshed-every-step", ("step:plain",), STEP, MOST_STEP_RATIO),
    ("kill:trainshed", _KILLED_PEERS, SECONDS, 0.1),
    ("kill:trainshed-reporting", _KILLED_PEERS, SECONDS, 0.1),
    ("vanish:trainshed-spare", ("vanish:job",), SECONDS, 0.1),
    ("vanish:trainshed", ("vanish:job",), SECONDS, 1),
)
# Our case, the figure, which of its values counts, and the most that this may be.
_CEILINGS = (
    *(
        ("step:trainshed-every-step", what, statistics.median, most)
        for names, most in ((AGENT_CPU, MOST_AGENT_CPU), (AGENT_MEMORY, MOST_AGENT_MEMORY))
        for what in names.values()
    ),
    ("report:trainshed", REPORT, statistics.median, 1),
    ("evict:trainshed-reporting", REDONE, max, 0),
    *((f"evict:{name}-unsaved", REDONE, max, 0) for name in FRAMEWORKS),
    *((case.format(name), REDONE, max, MOST_REDONE) for name in FRAMEWORKS for case in WARM_CASES),
    *(
        (f"kill:{name}", GOODPUT_ERROR, max, 2)
        for name in (*FRAMEWORKS, "trainshed", "trainshed-reporting")
    ),
    ("cut:trainshed-spread", SECONDS, max, 30),
)
_WITH_GOODPUT = "kill:trainshed"  # that of the other cases is only reported


def judge(figures: Figures) -> Iterator[tuple[bool, str]]:
    for size in SIZES:
        cases = {
            case.removesuffix(f":{size}"): samples
            for case, samples in figures.items()
            if case.endswith(f":{size}")
        }
        for met, case, words in _judge_one_size(cases):
            yield met, f"{case}:{size}, {words}"


def _judge_one_size(cases: Figures) -> Iterator[tuple[bool, str, str]]:
    for case, peers, what, most in _RATIOS:
        theirs = {peer: statistics.median(cases[peer][what]) for peer in peers if peer in cases}
        if case in cases and theirs:
            best = min(theirs, key=theirs.__getitem__)
            ratio = statistics.median(cases[case][what]) / theirs[best]
            yield ratio <= most, case, f"{what}: {ratio:.3f} of {best}; wants at most {most}"
    for case, what, summary, most in _CEILINGS:
        if what in cases.get(case, ()):
            value = summary(cases[case][what])
            yield value <= most, case, f"{what}: {value:.2f}; wants at most {most}"
    if values := cases.get(_WITH_GOODPUT, {}).get(GOODPUT):  # it takes two kills
        value = statistics.median(values)
        words = f"{GOODPUT}: {value:.1f}; wants at least {LEAST_GOODPUT}"
        yield value >= LEAST_GOODPUT, _WITH_GOODPUT, words
