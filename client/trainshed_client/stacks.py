"""Asks a job's pods where their workers are. `trainshed.agent.stacks` is the other end."""

import dataclasses
import itertools
import json

from trainshed.protocol import job as layout
from trainshed_client import tracking
from trainshed_client.errors import ClusterError
from trainshed_client.job import Job
from trainshed_client.kube import api, parallel, pod_exec
from trainshed_operator.api import names

_PODS_AT_ONCE = 32
# An import, and no argument to the zipapp: an older one would take that for an order to start.
COMMAND = (
    *("python3", "-I", "-S", "-c"),
    "import sys; sys.path.insert(0, sys.argv[1]); from trainshed.agent.stacks import main; main()",
    f"{layout.JOB_DIR}/{layout.AGENT_FILE}",
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Stack:
    rank: int
    pod: str
    pid: int | None
    text: str  # every thread, the innermost call last
    note: str  # what is out of the ordinary, if anything


def collect(cluster: api.Api, job: Job) -> tuple[list[Stack], list[str]]:
    """The stacks, and a sentence for each pod that gave none though it should have."""
    pods = [
        pod["metadata"]["name"]
        for pod in tracking.pods_of(cluster, job)
        if tracking.trainer_state(pod) == "running"
        and pod["metadata"]["labels"].get(names.SLOT_LABEL) != "spare"
    ]
    answers, failures = parallel.gather(lambda pod: _ask(cluster, job, pod), pods, _PODS_AT_ONCE)
    stacks = sorted(itertools.chain(*answers), key=lambda stack: stack.rank)
    return stacks, [f"pod {pod} gave no stacks: {error}" for pod, error in failures]


def _ask(cluster: api.Api, job: Job, pod: str) -> list[Stack]:
    result = pod_exec.run(cluster, job.namespace, pod, names.TRAINER_CONTAINER, COMMAND)
    if b"No module named 'trainshed.agent.stacks'" in result.stderr:
        raise ClusterError("its agent is older than this command")
    if result.failure:
        said = result.stderr.decode(errors="replace").strip()
        raise ClusterError(said.splitlines()[-1] if said else result.failure)
    try:
        return [
            Stack(
                rank=int(one["rank"]),
                pod=pod,
                pid=one["pid"],
                text=str(one["text"]),
                note=str(one["note"]),
            )
            for one in json.loads(result.stdout)
        ]
    except (ValueError, KeyError, TypeError):
        raise ClusterError("its answer cannot be read") from None
