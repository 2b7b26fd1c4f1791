"""Joins the workers into one multi-process JAX runtime."""

import dataclasses

from trainshed.backends import addresses, base, devices
from trainshed.context import TrainContext


@dataclasses.dataclass
class JaxConfig(base.BackendConfig):
    @property
    def backend_cls(self) -> "type[JaxBackend]":
        return JaxBackend


class JaxBackend(base.Backend[JaxConfig]):
    def on_start(self, context: TrainContext, backend_config: JaxConfig) -> None:
        jax = base.require("jax")
        if devices.per_worker() and not jax.config.jax_platforms:
            # Left to choose, JAX would pass over a GPU that fails to start, and take the CPU.
            jax.config.update("jax_platforms", "rocm,cpu" if devices.are_amds() else "cuda,cpu")
        jax.distributed.initialize(
            coordinator_address=str(addresses.exchange()[0]),
            num_processes=context.get_world_size(),
            process_id=context.get_world_rank(),
            cluster_detection_method="deactivate",  # it would ask Kubernetes and the cloud
        )

    def on_shutdown(self, context: TrainContext, backend_config: JaxConfig) -> None:
        base.require("jax").distributed.shutdown()
