"""Other operators choose a gang scheduler by their own flags, and a TrainJob by schedulerName."""

import re

from trainshed_client.convert import job
from trainshed_client.convert.job import Manifest
from trainshed_client.convert.pods import Pod
from trainshed_client.convert.source import Source
from trainshed_client.documents.problems import FieldPath, shown
from trainshed_operator.callbacks.schedulers import volcano

_LABELS = ("metadata", "labels")
# YuniKorn reads these from the pods, where KubeRay puts them.
_YUNIKORN = {"yunikorn.apache.org/app-id": "applicationId", "yunikorn.apache.org/queue": "queue"}
_THEIR_SETTING = re.compile(
    r"(ray\.io|volcano\.sh|yunikorn\.apache\.org|[\w.]*(kubeflow\.org|jobset\.sigs\.k8s\.io))/"
)


def of_pytorch_job(source: Source, policy: FieldPath, ours: Manifest, pod: Pod) -> None:
    if queue := source.take((*policy, "queue"), str):
        _use_volcano(source, (*policy, "queue"), queue, ours, pod)
    _set_priority(source, (*policy, "priorityClass"), pod)
    _note_unread(source, ours)


def of_train_job(source: Source, runtime: Source | None, ours: Manifest, pod: Pod) -> None:
    path = ("spec", "podGroupPolicy", "volcano")
    if runtime and (volcano := runtime.peek(path, dict)) is not None:
        _use_scheduler(runtime, path, "volcano", pod)
        if not volcano:
            runtime.take(path, dict)
    _note_unread(source, ours)


def of_ray_job(source: Source, ours: Manifest, pod: Pod) -> None:
    def take(key: str) -> str | None:
        ours["metadata"].get("labels", {}).pop(key, None)
        return source.peek((*_LABELS, key), str)

    if name := take(key := "ray.io/scheduler-name"):
        _use_scheduler(source, (*_LABELS, key), name, pod)
    if queue := take(key := "volcano.sh/queue-name"):
        _use_volcano(source, (*_LABELS, key), queue, ours, pod)
    if source.peek(path := (*_LABELS, "kai.scheduler/queue"), str):
        _use_scheduler(source, path, "kai-scheduler", pod)
    for key, on_pods in _YUNIKORN.items():
        if value := take(key):
            job.put(pod.template, f"metadata.labels.{on_pods}", value)
            _use_scheduler(source, (*_LABELS, key), "yunikorn", pod)
    if take(key := "ray.io/priority-class-name"):
        _set_priority(source, (*_LABELS, key), pod)
    if not ours["metadata"].get("labels"):
        ours["metadata"].pop("labels", None)
    _note_unread(source, ours)


def _use_volcano(source: Source, path: FieldPath, queue: str, ours: Manifest, pod: Pod) -> None:
    ours["metadata"].setdefault("annotations", {})[volcano.QUEUE] = queue
    _use_scheduler(source, path, "volcano", pod)


def _use_scheduler(source: Source, path: FieldPath, name: str, pod: Pod) -> None:
    named = pod.template["spec"].get("schedulerName")
    if not named:
        pod.template["spec"]["schedulerName"] = name
        source.note(path, f"the pods now have schedulerName {shown(name)}")
    elif named != name:
        source.note(
            path, f"needs the schedulerName {shown(name)}, but the pods have {shown(named)}"
        )


def _set_priority(source: Source, path: FieldPath, pod: Pod) -> None:
    priority = source.take(path, str)
    if (
        priority
        and (own := pod.template["spec"].setdefault("priorityClassName", priority)) != priority
    ):
        source.note(path, f"not carried over: the gang has its pods' class, {shown(own)}")


def _note_unread(source: Source, ours: Manifest) -> None:
    for kind in ("labels", "annotations"):
        for key in filter(_THEIR_SETTING.match, ours["metadata"].get(kind, {})):
            source.note(("metadata", kind, key), "is kept, but has no effect here")
