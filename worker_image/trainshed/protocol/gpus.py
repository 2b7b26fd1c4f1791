"""What counts as a GPU, and how the operator tells a pod which ones it was given."""

import re
from collections.abc import Mapping
from typing import NamedTuple

VARIABLE = "TRAINSHED_GPUS"  # a `Grant`
HOST_NETWORK_VARIABLE = "TRAINSHED_HOST_NETWORK"
CHECK_VARIABLE = "TRAINSHED_GPU_CHECK"  # the user sets it to 0

# The agent's exit codes when its GPUs do not work, and when they do not suit the job.
EXIT_BROKEN = 76
EXIT_UNSUITED = 77
TROUBLE = "cannot use its GPUs"  # its termination message then says this, and why
UNSUPPORTED = "GpuUnsupported"  # the reason of a failure that no other node would mend

# With Dynamic Resource Allocation (DRA): the drivers' names, and the classes that they install.
DRIVERS = ("gpu.nvidia.com", "gpu.amd.com")
DEVICE_CLASSES = (*DRIVERS, "mig.nvidia.com")

_CLASS_AS_RESOURCE = "deviceclass.resource.kubernetes.io/"
# AMD names a partition by its modes, as in cpx_nps4.
_RESOURCE = re.compile(r"nvidia\.com/(gpu(\..+)?|mig-.+)|amd\.com/(gpu|[a-z]px_nps\d+)")
_MIG = re.compile(r"nvidia\.com/mig-|(^|/)mig\.nvidia\.com$")


class NodeError(Exception):
    """The pod's GPUs do not work, and another node's may."""

    def __init__(self, exit_code: int, why: str) -> None:
        super().__init__(f"the trainshed agent {TROUBLE}: {why}")
        self.exit_code, self.why = exit_code, why


def is_gpu(resource: str, configured: str = "nvidia.com/gpu") -> bool:
    """Whether a resource of pods and nodes is a GPU or a share of one.

    `configured` is the operator's `--gpu-resource`, which may be of any make.
    """
    if resource.startswith(_CLASS_AS_RESOURCE):
        return resource.removeprefix(_CLASS_AS_RESOURCE) in DEVICE_CLASSES
    return bool(_RESOURCE.fullmatch(resource)) or f"{resource}.".startswith(f"{configured}.")


def is_check_off(variables: Mapping[str, str]) -> bool:
    return variables.get(CHECK_VARIABLE) == "0"


def are_hidden(variables: Mapping[str, str]) -> bool:
    return variables.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


class Grant(NamedTuple):
    """The GPUs of one pod."""

    number: int
    source: str = ""  # the resource or the device class

    @classmethod
    def parse(cls, text: str) -> "Grant":
        number, _, source = text.partition(" ")
        return cls(int(number), source) if re.fullmatch("[0-9]{1,9}", number) else cls(0)

    @classmethod
    def of(cls, variables: Mapping[str, str]) -> "Grant":
        return cls.parse(variables.get(VARIABLE, ""))

    def __str__(self) -> str:
        return f"{self.number} {self.source}"

    @property
    def make(self) -> str | None:
        found = re.search(r"\b(nvidia|amd)\.com\b", self.source)
        return found[1].upper() if found else None

    @property
    def is_mig(self) -> bool:
        return bool(_MIG.search(self.source))

    @property
    def is_share(self) -> bool:
        """A MIG slice, or a time-sliced unit. A cluster may also pass those off as whole GPUs."""
        return self.is_mig or self.source.endswith(".shared")
