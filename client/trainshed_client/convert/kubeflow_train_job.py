"""Kubeflow Trainer's TrainJob, laid over its runtime as Kubeflow would."""

from trainshed_client.convert import job, launching, pods
from trainshed_client.convert.job import Manifest
from trainshed_client.convert.source import Source
from trainshed_client.documents.problems import FieldPath, shown
from trainshed_client.documents.reading import Document

RUNTIME_KINDS = ("ClusterTrainingRuntime", "TrainingRuntime")
REASONS = {
    "initializer": "fetch data and models in an init container, or in the program",
    "replicatedJobs": "only the job that trains has a counterpart",
    "podGroupPolicy": "set schedulerName in podTemplate, and the operator makes the PodGroup",
    "network": "workers meet by IP address",
    "mlPolicy": "only torch's policy is read; see backendConfig for other frameworks",
    **dict.fromkeys(
        ("podSpecOverrides", "podTemplateOverrides", "runtimePatches"),
        "only changes to the training pods are read",
    ),
}

_NODE = "node"  # Kubeflow's name for the replicated job that trains, and for its container
_ANCESTOR = "trainer.kubeflow.org/trainjob-ancestor-step"
_TRAINER = ("spec", "trainer")
_POLICY = ("spec", "mlPolicy")
_JOBSET = ("spec", "template", "spec")


def runtime_of(source: Source, documents: list[Document]) -> Document | None:
    name = source.take(("spec", "runtimeRef", "name"), str)
    kind = source.take(("spec", "runtimeRef", "kind"), str) or RUNTIME_KINDS[0]
    source.take(("spec", "runtimeRef", "apiGroup"), str)
    namespace = source.peek(("metadata", "namespace"), str)
    for document in documents:
        if document.value["kind"] == kind:
            peek = Source(document).peek
            theirs = peek(("metadata", "namespace"), str)
            if peek(("metadata", "name"), str) == name and (
                not theirs or namespace in (None, theirs)
            ):
                return document
    message = (
        f"the {kind} {shown(name)} is not in the input, so its image, volumes and defaults did not"
        " carry over: pass its manifest too"
    )
    source.note(("spec", "runtimeRef"), message)
    return None


def convert(source: Source, runtime: Source | None, entrypoint: list[str]) -> Manifest:
    ours = job.start(source)
    spec = ours["spec"]
    for key in ("labels", "annotations"):
        entries = source.take(("spec", key), dict) or {}
        job.put(ours["metadata"], key, entries | ours["metadata"].get(key, {}))
    if source.peek(("spec", "managedBy"), str) == "trainer.kubeflow.org/trainjob-controller":
        source.take(("spec", "managedBy"), str)

    bare = pods.Pod(source, _TRAINER, {"spec": {"containers": [{"name": _NODE}]}}, 0)
    pod, target = _runtimes_pod(runtime) if runtime else (bare, _NODE)
    _apply_overrides(source, pod, target)
    _apply_trainer(source, pod)

    nodes = runtime and runtime.take((*_POLICY, "numNodes"), int)
    nodes = source.take((*_TRAINER, "numNodes"), int) or nodes or 1
    processes = runtime and runtime.take((*_POLICY, "torch", "numProcPerNode"), object)
    processes = source.take((*_TRAINER, "numProcPerNode"), object) or processes
    renamed = {"JOB_COMPLETION_INDEX": "NODE_RANK"}
    cpus = max(1, pod.amount("cpu"))
    origin = launching.Origin(source, (*_TRAINER, "command"), processes, cpus, renamed, True)
    launch = launching.of(pod, origin, entrypoint)
    launch.apply(spec)

    least, most, restarts = (
        runtime.take((*_POLICY, "torch", "elasticPolicy", key), int) if runtime else None
        for key in ("minNodes", "maxNodes", "maxRestarts")
    )
    job.set_size(spec, least or nodes, most or nodes, launch.workers_per_pod)
    if runtime and restarts is None:
        restarts = runtime.take((*_JOBSET, "failurePolicy", "maxRestarts"), int)
    job.set_max_failures(spec, restarts or launch.max_restarts)
    job.carry_lifetime(source, ("spec",), spec)
    pods.place(pod, spec, launch.workers_per_pod)
    return ours


def _runtimes_pod(runtime: Source) -> tuple[pods.Pod, str]:
    """The pod that trains, and the name by which overrides aim at it."""
    for key in ("name", "namespace", *job.SERVERS_METADATA):
        runtime.take(("metadata", key), object)
    for policy in ("mpi", "flux"):
        if runtime.peek((*_POLICY, policy), dict) is not None:
            runtime.refuse((*_POLICY, policy), "has no counterpart: start the program by torchrun")
    for path in runtime.items((*_JOBSET, "replicatedJobs")):
        step = (*path, "template", "metadata", "labels", _ANCESTOR)
        if runtime.peek((*path, "name"), str) == _NODE or runtime.peek(step, str) == "trainer":
            runtime.take(step, str)
            if runtime.peek((*path, "replicas"), int) == 1:
                runtime.take((*path, "replicas"), int)
            pod = pods.take(runtime, (*path, "template", "spec", "template"), _NODE)
            return pod, runtime.take((*path, "name"), str) or _NODE
    return runtime.refuse((*_JOBSET, "replicatedJobs"), f"has no job named {_NODE}")


def _apply_overrides(source: Source, pod: pods.Pod, target: str) -> None:
    """Each release of Kubeflow Trainer has had its own way to write these."""

    def aims_here(path: FieldPath) -> bool:
        targets = source.items((*path, "targetJobs"))
        here = [each for each in targets if source.peek((*each, "name"), str) == target]
        return bool([source.take(each, dict) for each in here])

    for path in filter(aims_here, source.items(("spec", "podSpecOverrides"))):
        for key in [key for key in source.peek(path, dict) or () if key != "targetJobs"]:
            pods.merge(pod.template["spec"], pods.checked_field(source, (*path, key), "V1PodSpec"))
    for path in filter(aims_here, source.items(("spec", "podTemplateOverrides"))):
        for key in ("metadata", "spec"):
            pods.merge(pod.template, pods.checked_field(source, (*path, key), "V1PodTemplateSpec"))
    for patch in source.items(("spec", "runtimePatches")):
        for key in ("manager", "time"):
            source.take((*patch, key), str)
        for path in source.items(
            (*patch, "trainingRuntimeSpec", "template", "spec", "replicatedJobs")
        ):
            if source.peek((*path, "name"), str) == target:
                source.take((*path, "name"), str)
                template = (*path, "template", "spec", "template")
                pods.merge(pod.template, pods.checked(source, template, "V1PodTemplateSpec") or {})


def _apply_trainer(source: Source, pod: pods.Pod) -> None:
    for key in ("image", "command", "args", "env"):
        pods.merge(pod.main, pods.checked_field(source, (*_TRAINER, key), "V1Container"))
    if resources := pods.checked(source, (*_TRAINER, "resourcesPerNode"), "V1ResourceRequirements"):
        pod.main["resources"] = resources
