"""The parts of our TrainJob that every kind of source gives in the same way."""

import re
from typing import Any

from trainshed_client import text
from trainshed_client.convert.source import Source
from trainshed_client.documents.problems import FieldPath
from trainshed_operator.api import names
from trainshed_operator.api.job import LAST_APPLIED
from trainshed_operator.callbacks.schedulers import kueue

Manifest = dict[str, Any]

SERVERS_METADATA = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields")
_SPEC_ORDER = ("image", "command", "launch", "env", "scalingConfig", "runConfig")


def start(source: Source) -> Manifest:
    metadata: Manifest = {}
    for key in ("name", "generateName", "namespace"):
        put(metadata, key, source.take(("metadata", key), str))
    for key in ("labels", "annotations"):
        entries = source.take(("metadata", key), dict) or {}
        entries.pop(LAST_APPLIED, None)
        put(metadata, key, entries)
    for key in SERVERS_METADATA:
        source.take(("metadata", key), object)
    return {"apiVersion": names.API_VERSION, "kind": names.KIND, "metadata": metadata, "spec": {}}


def put(target: Manifest, field: str, value: Any) -> None:
    """Sets a dotted field, unless there is nothing to say."""
    if value is None or value is False or value in ({}, []):
        return
    *parents, name = field.split(".")
    for parent in parents:
        target[parent] = target.get(parent) or {}
        target = target[parent]
    target[name] = value


def carry_lifetime(source: Source, path: FieldPath, ours: Manifest, with_ttl: bool = True) -> None:
    spec, is_suspended = ours["spec"], source.take((*path, "suspend"), bool)
    if is_suspended and kueue.QUEUE in ours["metadata"].get("labels", {}):
        message = "not carried over: Kueue holds the pods here, and would never lift it"
        source.note((*path, "suspend"), message)
    else:
        put(spec, "suspend", is_suspended)
    put(spec, "activeDeadlineSeconds", source.take((*path, "activeDeadlineSeconds"), int))
    if with_ttl and (ttl := source.take((*path, "ttlSecondsAfterFinished"), int)) is not None:
        spec["ttlSecondsAfterFinished"] = ttl
        message = "deletes the pods and their logs, but never the TrainJob"
        source.note((*path, "ttlSecondsAfterFinished"), message)


def set_size(spec: Manifest, least_pods: int, most_pods: int, per_pod: int) -> None:
    counts = {"minWorkers": least_pods * per_pod, "maxWorkers": most_pods * per_pod}
    size = counts if least_pods != most_pods else {"numWorkers": most_pods * per_pod}
    size |= {"workersPerPod": per_pod} if per_pod != 1 else {}
    spec["scalingConfig"] = size | spec.get("scalingConfig", {})


def size_in_words(pods: int, per_pod: int, gpus_per_pod: int) -> str:
    gpus = f" with {text.counted(pods * gpus_per_pod, 'GPU')}" if gpus_per_pod else ""
    return f"{text.counted(pods * per_pod, 'worker')} in {text.counted(pods, 'pod')}{gpus}"


def count(source: Source, path: FieldPath, least: int = 1) -> int | None:
    if (value := source.take(path, int)) is not None and value < least:
        source.refuse(path, f"must be at least {least}, not {value}")
    return value


def tidied(job: Manifest) -> Manifest:
    spec = job["spec"]
    last = [key for key in ("podTemplate",) if key in spec]
    order = [
        *(key for key in _SPEC_ORDER if key in spec),
        *(k for k in spec if k not in last),
        *last,
    ]
    return job | {"spec": {key: spec[key] for key in order}}


def whole_number(value: Any) -> int | None:
    return int(value) if re.fullmatch(r"[0-9]{1,9}", str(value)) else None
