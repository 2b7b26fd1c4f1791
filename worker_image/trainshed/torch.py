"""Readies a PyTorch model and its data for this worker, as `ray.train.torch` does."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.utils import data

from trainshed import context
from trainshed.backends import devices
from trainshed.runtime import attempt_config

logger = logging.getLogger(__name__)


def get_devices() -> list[torch.device]:
    """This worker's share of the pod's GPUs, or else the CPU. Outside a job, any GPU's first."""
    indices = (
        devices.own_indices() if attempt_config.current() else range(torch.cuda.is_available())
    )
    return [torch.device("cuda", index) for index in indices] or [torch.device("cpu")]


def get_device() -> torch.device:
    return get_devices()[0]


def prepare_model(
    model: torch.nn.Module,
    move_to_device: bool | torch.device = True,
    parallel_strategy: str | None = "ddp",
    parallel_strategy_kwargs: dict[str, Any] | None = None,
) -> torch.nn.Module:
    """Move `model` to this worker's device and, with several workers, wrap it in DDP or FSDP."""
    if parallel_strategy not in ("ddp", "fsdp", None):
        raise ValueError(
            f"parallel_strategy must be 'ddp', 'fsdp' or None, not {parallel_strategy!r}"
        )
    device = move_to_device if isinstance(move_to_device, torch.device) else get_device()
    on_gpu = device.type == "cuda"
    if on_gpu:
        torch.cuda.set_device(device)
    if move_to_device:
        model = model.to(device)
    if parallel_strategy is None or context.get_context().get_replica_group_size() == 1:
        return model
    options = parallel_strategy_kwargs or {}
    if parallel_strategy == "ddp":
        placement = {"device_ids": [device], "output_device": device} if on_gpu else {}
        return torch.nn.parallel.DistributedDataParallel(model, **placement | options)
    if not on_gpu:
        raise RuntimeError("FSDP needs GPUs: set scalingConfig.useGpu")
    from torch.distributed.fsdp import FullyShardedDataParallel

    return FullyShardedDataParallel(model, **options)


def prepare_data_loader(
    data_loader: data.DataLoader,
    add_dist_sampler: bool = True,
    move_to_device: bool = True,
    auto_transfer: bool = True,
) -> data.DataLoader:
    """A loader of this rank's share of the data, on its device.

    With `auto_transfer`, copies to a GPU do not block the program.
    """
    is_shared_out = isinstance(data_loader.sampler, data.DistributedSampler) or isinstance(
        data_loader.dataset, data.IterableDataset
    )
    if add_dist_sampler and not is_shared_out and context.get_context().get_world_size() > 1:
        data_loader = _share_out(data_loader)
    if move_to_device:
        return _DeviceLoader(data_loader, get_device(), auto_transfer)
    return data_loader


def _share_out(loader: data.DataLoader) -> data.DataLoader:
    if loader.batch_size is None and loader.batch_sampler is not None:
        raise ValueError(
            "A DistributedSampler would replace this loader's batch_sampler: share the data out "
            "in the batch_sampler, and pass add_dist_sampler=False"
        )
    place = context.get_context()
    if type(loader.sampler) not in (data.SequentialSampler, data.RandomSampler):
        logger.warning(
            "A DistributedSampler replaces the loader's %s; add_dist_sampler=False keeps it",
            type(loader.sampler).__name__,
        )
    sampler = data.DistributedSampler(
        loader.dataset,
        num_replicas=place.get_world_size(),
        rank=place.get_world_rank(),
        shuffle=not isinstance(loader.sampler, data.SequentialSampler),
    )
    kept = (
        *("batch_size", "collate_fn", "drop_last", "generator", "pin_memory", "timeout"),
        *("num_workers", "worker_init_fn", "multiprocessing_context", "persistent_workers"),
        *("prefetch_factor", "in_order"),
    )
    options = {name: getattr(loader, name) for name in kept if hasattr(loader, name)}
    return data.DataLoader(loader.dataset, sampler=sampler, **options)


class _DeviceLoader(data.DataLoader):  # type: ignore[misc]
    """Stands in for a loader, with its `sampler`, `dataset` and other attributes."""

    def __init__(self, loader: data.DataLoader, device: torch.device, non_blocking: bool) -> None:
        self.__dict__.update(loader.__dict__)
        self.device = device
        self._loader = loader
        # A copy towards the CPU that does not block may be read before it is complete.
        self._non_blocking = non_blocking and device.type != "cpu"

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        return (self._moved(batch) for batch in self._loader)

    def _moved(self, item: Any) -> Any:
        if isinstance(item, torch.Tensor):
            return item.to(self.device, non_blocking=self._non_blocking)
        if isinstance(item, Mapping):
            return {key: self._moved(value) for key, value in item.items()}
        if isinstance(item, list):
            return [self._moved(value) for value in item]
        if isinstance(item, tuple):
            return getattr(item, "_make", tuple)(self._moved(value) for value in item)
        return item
