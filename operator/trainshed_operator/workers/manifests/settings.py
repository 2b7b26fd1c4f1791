"""What the administrator decides about worker pods."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any

from trainshed_operator.api.gpu_defaults import GpuDefaults
from trainshed_operator.workers.manifests import security, template

_PRODUCT = "nvidia.com/gpu.product"  # set by NVIDIA's GPU feature discovery

DEFAULT_ACCELERATORS: Mapping[str, Mapping[str, str]] = {
    "T4": {_PRODUCT: "Tesla-T4"},
    "L4": {_PRODUCT: "NVIDIA-L4"},
    "L40S": {_PRODUCT: "NVIDIA-L40S"},
    "A10G": {_PRODUCT: "NVIDIA-A10G"},
    "A100": {_PRODUCT: "in(NVIDIA-A100-SXM4-40GB,NVIDIA-A100-SXM4-80GB,NVIDIA-A100-80GB-PCIe)"},
    "H100": {_PRODUCT: "in(NVIDIA-H100-80GB-HBM3,NVIDIA-H100-PCIe,NVIDIA-H100-NVL)"},
    "H200": {_PRODUCT: "NVIDIA-H200"},
}


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class PodSettings:
    worker_image: str = "localhost/trainshed-worker:0.1.0"
    gpu_resource: str = "nvidia.com/gpu"
    # Half of the clouds' smallest GPU nodes, which have 4 cores and 15 or 16 GiB.
    gpu_defaults: GpuDefaults = dataclasses.field(
        default_factory=lambda: GpuDefaults(cpu="2", memory="8Gi")
    )
    accelerators: Mapping[str, Mapping[str, str]] = dataclasses.field(
        default_factory=lambda: DEFAULT_ACCELERATORS
    )
    scheduler_name: str | None = None
    default_storage: str | None = None
    pod_defaults: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # a PodTemplateSpec

    def __post_init__(self) -> None:
        """Raises ValueError for defaults of the wrong shape, which no job could fix."""
        pod = copy.deepcopy(dict(self.pod_defaults))
        try:
            security.leaves_choice(pod)
            for kind in ("labels", "annotations"):
                template.mapping(pod, "metadata", kind)
        except template.InvalidJobError as error:
            raise ValueError(str(error).replace("spec.podTemplate", "the pod defaults")) from None
