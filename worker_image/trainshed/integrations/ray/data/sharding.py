"""Rank 0 makes and splits the datasets, and every rank gets its iterators over them."""

import contextlib
import functools
import pickle
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from trainshed import context, errors
from trainshed.integrations.ray.data import cluster
from trainshed.ipc import channel, packets
from trainshed.protocol.job import Job
from trainshed.runtime import attempt_config, entry

# From the Datasets and each rank's Ray node, to each rank's iterators by name.
Splitter = Callable[[dict[str, Any], list[str]], list[dict[str, Any]]]

_shards: dict[str, Any] = {}


def for_job(job: Job) -> dict[str, Any]:
    """The spec's datasets, as factories that import nothing until they are called."""
    return {name: functools.partial(_call, factory) for name, factory in job.datasets.items()}


@contextlib.contextmanager
def shards(
    datasets: Mapping[str, Any],
    datasets_to_split: Collection[str] | None,
    splitter: Splitter | None = None,
) -> Iterator[None]:
    """Serve `get_dataset_shard`. All ranks enter this, and rank 0's `datasets` count.

    Each is a Dataset or a function that makes one. `None` splits them all. A `splitter` takes
    the place of the equal split.
    """
    global _shards
    _shards = _distribute(datasets, datasets_to_split, splitter)
    try:
        yield
    finally:
        _shards = {}


def get_dataset_shard(dataset_name: str | None = None) -> Any:
    """This rank's `ray.data.DataIterator` over one of the job's `datasets`."""
    global _shards
    if not _shards:
        config = attempt_config.current()
        if not config or not config.job.datasets:
            raise KeyError(
                f"there is no dataset {dataset_name!r}, nor any other: name its factory in "
                "spec.datasets, or pass `datasets` to the trainer and set spec.startRay to true"
            )
        # A command with no trainer in it: nobody has split the spec's datasets yet.
        _shards = _distribute(for_job(config.job), config.job.datasets_to_split)
    if dataset_name is None or dataset_name not in _shards:
        raise KeyError(f"there is no dataset {dataset_name!r}: the datasets are {_names(_shards)}")
    return _shards[dataset_name]


def _distribute(
    datasets: Mapping[str, Any], to_split: Collection[str] | None, splitter: Splitter | None = None
) -> dict[str, Any]:
    cluster.ensure_cluster()
    import ray

    rank = context.get_context().get_world_rank()
    node_id = ray.get_runtime_context().get_node_id().encode()
    node_ids = channel.collective("locate_workers", packets.Pattern.GATHER, node_id)
    payload = b""
    if rank == 0:
        if unknown := set(to_split or ()).difference(datasets):
            raise _invalid(f"cannot split {_names(unknown)}: the datasets are {_names(datasets)}")
        made = {name: _make(name, source) for name, source in datasets.items()}
        split = splitter or functools.partial(_split_equally, to_split)
        by_rank = split(made, [node.decode() for node in node_ids])
        # Pickling a reference pins its object, and the actors in it, for as long as we live.
        payload = ray.cloudpickle.dumps([ray.put(iterators) for iterators in by_rank])
    [payload] = channel.collective("share_datasets", packets.Pattern.BROADCAST, payload)
    own: dict[str, Any] = ray.get(pickle.loads(payload)[rank])
    return own


def _split_equally(
    to_split: Collection[str] | None, datasets: dict[str, Any], node_ids: list[str]
) -> list[dict[str, Any]]:
    by_rank: list[dict[str, Any]] = [{} for _ in node_ids]
    for name, dataset in datasets.items():
        if to_split is None or name in to_split:
            iterators = dataset.streaming_split(len(node_ids), equal=True, locality_hints=node_ids)
        else:
            iterators = [dataset.iterator()] * len(node_ids)
        for own, iterator in zip(by_rank, iterators, strict=True):
            own[name] = iterator
    return by_rank


def _make(name: str, source: Any) -> Any:
    try:
        import ray.data
    except ImportError as error:
        raise errors.PermanentError(
            "RayUnavailable", f"cannot import ray.data ({error}): use an image with ray[data]"
        ) from error

    dataset = source() if callable(source) else source
    if not isinstance(dataset, ray.data.Dataset):
        kind = type(dataset).__name__
        raise _invalid(f"got a {kind} for the dataset {name!r}, and needs a ray.data.Dataset")
    if dataset.name is None:
        dataset.set_name(name)  # for Ray's logs and statistics
    return dataset


def _call(factory: str) -> object:
    return entry.load_function(factory)()


def _names(names: Collection[str]) -> str:
    return ", ".join(map(repr, sorted(names)))


def _invalid(summary: str) -> errors.PermanentError:
    return errors.PermanentError("DatasetInvalid", summary)
