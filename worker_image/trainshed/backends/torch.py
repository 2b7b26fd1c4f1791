"""Sets up `torch.distributed`'s default process group."""

import dataclasses
import datetime
import os

from trainshed.backends import base
from trainshed.context import TrainContext
from trainshed.ipc import channel, packets
from trainshed.runtime import local_run

DEFAULT_TIMEOUT_S = 1800


@dataclasses.dataclass
class TorchConfig(base.BackendConfig):
    backend: str | None = None  # nccl with GPUs, and gloo without
    timeout_s: int = DEFAULT_TIMEOUT_S
    gpus_per_worker: int = 0

    @property
    def backend_cls(self) -> "type[TorchBackend]":
        return TorchBackend

    @property
    def process_group_backend(self) -> str:
        return self.backend or ("nccl" if self.gpus_per_worker else "gloo")

    def device(self, local_rank: int) -> str:
        """Every worker sees all of the pod's GPUs, and defaults to the first of its own share."""
        return f"cuda:{local_rank * self.gpus_per_worker}" if self.gpus_per_worker else "cpu"


class TorchBackend(base.Backend[TorchConfig]):
    share_cuda_visible_devices = True  # NCCL reaches a peer's GPU directly only if it sees it

    def on_start(self, context: TrainContext, backend_config: TorchConfig) -> None:
        torch, dist = base.require("torch"), base.require("torch.distributed")

        backend = backend_config.process_group_backend
        # A composite such as "cpu:gloo,cuda:nccl" is left for torch to judge.
        if not dist.is_available() or not (":" in backend or dist.is_backend_available(backend)):
            raise base.unavailable(
                f"needs the {backend} backend, which the image's torch {torch.__version__} lacks"
            )
        if "nccl" in backend and "TORCH_NCCL_BLOCKING_WAIT" not in os.environ:
            os.environ.setdefault("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1")
        device = backend_config.device(context.get_local_rank())
        os.environ["ACCELERATE_TORCH_DEVICE"] = device
        if backend_config.gpus_per_worker:
            torch.cuda.set_device(device)

        rank, world_size = context.get_replica_rank(), context.get_replica_group_size()
        timeout = datetime.timedelta(seconds=backend_config.timeout_s)

        def open_store() -> object:
            port = int(os.environ["MASTER_PORT"])
            return dist.TCPStore(
                os.environ["MASTER_ADDR"],
                port,
                world_size,
                is_master=rank == 0,
                timeout=timeout,
                wait_for_workers=False,
                multi_tenant=True,  # the program may open its own store on the same port
                **(local_run.store_options(port) if rank == 0 else {}),
            )

        # A client that finds no store yet backs off for up to a second.
        store = open_store() if rank == 0 else None
        channel.collective("open_store", packets.Pattern.BARRIER)
        dist.init_process_group(
            backend, store=store or open_store(), rank=rank, world_size=world_size, timeout=timeout
        )
        # Or a quick rank 0 could exit, and take the store from ranks that are still connecting.
        channel.collective("init_process_group", packets.Pattern.BARRIER)

    def on_shutdown(self, context: TrainContext, backend_config: TorchConfig) -> None:
        import torch.distributed as dist

        if dist.is_initialized():
            dist.destroy_process_group()
