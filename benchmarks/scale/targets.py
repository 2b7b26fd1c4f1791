"""What must hold at scale. A target is judged if the figures that it needs were measured."""

from collections.abc import Iterator, Mapping

CREATION = "seconds until all pods exist"
START_CPU = "operator CPU ms per pod, until all train"
REST_CORES = "operator cores at rest"
REST_CPU = "operator CPU µs per pod and second, at rest"
REST_WRITES = "API writes at rest, besides the Lease"
RESIDENT = "operator MiB"
POD_MEMORY = "operator KiB per pod"
RESTART = "ms to order a restart, p99"
RELIST_RESTART = "ms to order a restart during a re-list, p99"
BUSY_RESTART = "ms to order a restart while all report, p99"
ADOPTION = "seconds from the leader's freeze until all jobs are adopted"
RESTARTED = "jobs restarted by the change of leader"
LONGEST_RESTART = "ms to order a restart on all agents, longest"
STATUS = "KiB of status"
ROUND = "ms for a report() round, p99"
LEAK = "KiB kept per job, after the first half"
LEAKED_FILES = "files left open"

# The stage, its figure, and the most that it may be.
_LIMITS = (
    ("fleet", RESIDENT, 500),
    ("fleet", REST_CORES, 0.25),
    ("fleet", REST_WRITES, 0),
    ("fleet", RESTART, 1000),
    ("fleet", RELIST_RESTART, 1000),
    ("fleet", BUSY_RESTART, 1000),
    ("fleet", ADOPTION, 45),
    ("fleet", RESTARTED, 0),
    ("large-job", LONGEST_RESTART, 2000),
    ("large-job", STATUS, 16),
    ("report-round", ROUND, 250),
    # A deleted job's UID is remembered for a while. The job itself takes tens of KiB.
    ("short-jobs", LEAK, 1),
    ("short-jobs", LEAKED_FILES, 0),
)
# The fleet's figure, the stage to compare it with, and the most that the ratio may be.
_RATIOS = (
    (CREATION, "job-controller", 2),
    (START_CPU, "tenth", 1.3),
    (REST_CPU, "tenth", 1.3),
    (POD_MEMORY, "tenth", 1.3),
)


def judge(figures: Mapping[str, Mapping[str, float]]) -> Iterator[tuple[bool, str]]:
    for what, value, most in _measured(figures):
        yield value <= most, f"{what}: {value:.2f}; wants at most {most}"


def shares(figures: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
    """Each figure over its limit, where that is not zero."""
    return {what: value / most for what, value, most in _measured(figures) if most}


def _measured(figures: Mapping[str, Mapping[str, float]]) -> Iterator[tuple[str, float, float]]:
    for stage, what, most in _LIMITS:
        if (value := figures.get(stage, {}).get(what)) is not None:
            yield f"{stage}, {what}", value, most
    for what, other, most in _RATIOS:
        ours, theirs = (figures.get(stage, {}).get(what) for stage in ("fleet", other))
        if ours is not None and theirs:
            yield f"fleet, {what}, over {other}'s", ours / theirs, most
