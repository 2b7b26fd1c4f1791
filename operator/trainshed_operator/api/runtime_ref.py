"""How a job names a runtime, and how its status names the one that it took."""

from typing import Literal

from pydantic import Field

from trainshed_operator.api.model import Model

Kind = Literal["TrainRuntime", "ClusterTrainRuntime"]

NAMESPACED: Kind = "TrainRuntime"
CLUSTER_WIDE: Kind = "ClusterTrainRuntime"
PLURALS: dict[Kind, str] = {NAMESPACED: "trainruntimes", CLUSTER_WIDE: "clustertrainruntimes"}
NO_RUNTIME = "none"  # in place of a name
NAME_PATTERN = "^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"


class RuntimeRef(Model):
    name: str = Field(max_length=253, pattern=NAME_PATTERN)
    """The runtime's name, or none to do without one."""
    kind: Kind | None = None
    """If unset, the namespace's TrainRuntime of that name, or else the ClusterTrainRuntime."""


class TakenRuntime(Model):
    kind: Kind
    """Its kind."""
    name: str
    """Its name."""
    by_default: bool = False
    """The job named none, and this was the default."""
    revision: str = Field(pattern="^[-a-z0-9]+-runtime-[0-9a-f]{8}$")
    """The ControllerRevision that holds the job's copy of it."""

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"

    @property
    def digest(self) -> str:
        """The same for all jobs that took the same contents."""
        return self.revision.rpartition("-")[2]
