"""What Kubeflow gave the command that it ran once in each pod."""

import dataclasses
from collections.abc import Mapping

from trainshed_client.documents.problems import FieldPath


@dataclasses.dataclass(frozen=True, kw_only=True)
class Origin:
    path: FieldPath  # of the command
    pods: int
    least_pods: int  # with which it would train
    processes: object  # in each pod: a number, a word such as auto, or None
    cpu_processes: int | None  # what auto came to without GPUs, unless the node decided that
    # The variables that a launcher finds under another name here.
    renamed: Mapping[str, str]
    given: Mapping[str, str] = dataclasses.field(default_factory=dict)  # more that tell the size
    # Variables that no pod gets here, with values that may use $(OURS).
    exports: Mapping[str, str] = dataclasses.field(default_factory=dict)
    only_pet: bool = False  # it gave torchrun's PET_ variables, and no RANK
    host: str  # a pattern for the ROLE in a pod's name, JOB-ROLE-INDEX
    leader: str  # rank 0's ROLE

    @property
    def index_is_rank(self) -> bool:
        """A Master and the first Worker both have the index 0."""
        return self.leader != "master"
