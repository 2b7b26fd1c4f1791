"""Where a process stands in its job, whatever a script has done to the usual variables."""

import dataclasses
import json
import os
import pathlib
import time
from typing import NoReturn

from trainshed import errors
from trainshed.runtime import attempt_config

PORT_VARIABLE = "TRAINSHED_MASTER_PORT"
LOCAL_RANK_VARIABLE = "TRAINSHED_LOCAL_RANK"
DEVICES_VARIABLE = "TRAINSHED_POD_DEVICES"  # the pod's CUDA_VISIBLE_DEVICES, if it has one
SWITCH_VARIABLE = "TRAINSHED_ONE_WORLD"
# Set below a process that has joined the world. A launcher there is the program's own affair.
JOINED_VARIABLE = "TRAINSHED_JOINED"
# What trainshed changes between attempts: these always, and the next when a pod's ranks change.
NEW_VARIABLES = {
    *("MASTER_ADDR", "MASTER_PORT", PORT_VARIABLE, attempt_config.FILE_VARIABLE),
    *("TORCHELASTIC_RESTART_COUNT", "TORCHELASTIC_MAX_RESTARTS", "TORCHFT_LIGHTHOUSE"),
    *("RAY_ADDRESS", "TF_CONFIG", "PET_MASTER_ADDR", "PET_MASTER_PORT"),
}
PLACE_VARIABLES = {
    *("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "NODE_RANK", "GROUP_RANK", "GROUP_WORLD_SIZE"),
    *("ROLE_RANK", "ROLE_WORLD_SIZE", "LOCAL_SIZE", "CROSS_RANK", "CROSS_SIZE"),
    *("REPLICA_GROUP_ID", "NUM_REPLICA_GROUPS", "RAY_AUTH_TOKEN_PATH", "RAY_TMPDIR"),
    *("PET_NNODES", "PET_NPROC_PER_NODE", "PET_NODE_RANK"),
}

ALONE_REMEDY = f"If each worker is meant to work alone, set {SWITCH_VARIABLE} to 0 in env"
_AGENT_WAIT_S = 10.0
_POLL_S = 0.05


@dataclasses.dataclass(frozen=True)
class Place:
    config: attempt_config.AttemptConfig
    master_port: int
    local_rank: int = 0

    @property
    def rank(self) -> int:
        return self.config.assignment.first_rank + self.local_rank

    @property
    def workers(self) -> int:
        return self.config.assignment.world_size

    @property
    def pods(self) -> int:
        return self.config.assignment.pod_count

    @property
    def local_workers(self) -> int:
        return self.config.local_world_size

    @property
    def gpus(self) -> int:
        """The pod's."""
        return self.config.job.gpus_per_worker * self.local_workers

    @property
    def is_per_pod(self) -> bool:
        """Whether the command runs once for all of this pod's workers."""
        return self.config.job.launch == "PerPod" and LOCAL_RANK_VARIABLE not in os.environ

    @property
    def is_workstation(self) -> bool:
        """One command has the whole job to itself, so any world that it makes is the only one."""
        return self.workers == 1 or (self.is_per_pod and self.pods == 1 and self.gpus > 0)

    def pod_variables(self) -> dict[str, str]:
        return text(
            MASTER_ADDR=self.config.assignment.leader_host,
            MASTER_PORT=self.master_port,
            WORLD_SIZE=self.workers,
            LOCAL_WORLD_SIZE=self.local_workers,
            NODE_RANK=self.config.assignment.pod_rank,
        )

    def torchrun_defaults(self) -> dict[str, str]:
        """torchrun reads each flag's default from PET_<FLAG>, and Kubeflow's programs do too."""
        return text(
            PET_NNODES=self.pods,
            PET_NPROC_PER_NODE=self.local_workers,
            PET_NODE_RANK=self.config.assignment.pod_rank,
            PET_MASTER_ADDR=self.config.assignment.leader_host,
            PET_MASTER_PORT=self.master_port,
        )

    def note_joining(self) -> None:
        os.environ[JOINED_VARIABLE] = "1"
        with open(self._joinings_file, "ab") as file:
            file.write(b".")

    def joinings(self) -> int:
        """How often this worker's processes have joined the job's world in this attempt."""
        return self._joinings_file.stat().st_size if self._joinings_file.exists() else 0

    def refuse(self, summary: str, reason: str = "WorldMismatch") -> NoReturn:
        """The agent hears first, since a program, a parent or a script may swallow an error."""
        file = refusal_file(scratch(), self.config.attempt)
        partial = file.with_suffix(f".{os.getpid()}")
        partial.write_text(json.dumps({"rank": self.rank, "reason": reason, "summary": summary}))
        partial.rename(file)
        deadline = time.monotonic() + _AGENT_WAIT_S
        while file.exists() and time.monotonic() < deadline:
            time.sleep(_POLL_S)
        raise errors.PermanentError(reason, summary)

    @property
    def _joinings_file(self) -> pathlib.Path:
        return scratch() / f"joinings-{self.config.attempt}-{self.local_rank}"


def current() -> Place | None:
    config = attempt_config.current()
    if not config or PORT_VARIABLE not in os.environ:
        return None
    local_rank = int(os.environ.get(LOCAL_RANK_VARIABLE, 0))
    return Place(config, int(os.environ[PORT_VARIABLE]), local_rank)


def guarded() -> Place | None:
    """The place of a process whose torch must form one world with the job's other workers."""
    place = current()
    if not place or place.config.assignment.replica or os.environ.get(SWITCH_VARIABLE) == "0":
        return None
    job = place.config.job
    return place if job.command or job.framework in (None, "torch") else None


def check_world(what: str, size: int, remedy: str) -> None:
    """Refuse a trainer of a library, `what`, that would train as a copy in every worker."""
    here = guarded()
    if here and not here.is_workstation and size % here.workers:
        here.refuse(
            f"would train a copy of its own: its {what} has a world of {size}, in a job of"
            f" {here.workers} workers. {remedy}. {ALONE_REMEDY}"
        )


def worker_variables(config: attempt_config.AttemptConfig, local_rank: int) -> dict[str, str]:
    place = config.assignment
    rank = place.first_rank + local_rank
    ranks = text(RANK=rank, LOCAL_RANK=local_rank) | {LOCAL_RANK_VARIABLE: str(local_rank)}
    if not config.job.command:
        return ranks  # libraries that see torchrun's variables act otherwise than under Ray Train
    return ranks | text(
        GROUP_RANK=place.pod_rank,
        GROUP_WORLD_SIZE=place.pod_count,
        ROLE_NAME="default",
        ROLE_RANK=rank,
        ROLE_WORLD_SIZE=place.world_size,
        TORCHELASTIC_RUN_ID=config.job.uid,
        TORCHELASTIC_RESTART_COUNT=config.attempt - 1,
        TORCHELASTIC_MAX_RESTARTS=config.attempt - 1,
        TORCHELASTIC_USE_AGENT_STORE=False,
    )


def varies(variable: str) -> bool:
    """Whether it is one of trainshed's own, which may differ from one attempt to the next."""
    is_listed = variable in NEW_VARIABLES or variable in PLACE_VARIABLES
    return is_listed or variable.startswith("TRAINSHED_")


def drop_rank(place: Place) -> None:
    """Remove what would tell a program, or its children, that a launcher has started it."""
    for name in worker_variables(place.config, 0).keys() - {LOCAL_RANK_VARIABLE}:
        os.environ.pop(name, None)


def refusal_file(scratch: pathlib.Path, attempt: int) -> pathlib.Path:
    return scratch / f"refusal-{attempt}"


def text(**variables: object) -> dict[str, str]:
    return {name: str(value) for name, value in variables.items()}


def scratch() -> pathlib.Path:
    return pathlib.Path(os.environ[attempt_config.FILE_VARIABLE]).parent
