"""Kubeflow Trainer's TrainJob, laid over its runtime as Kubeflow would."""

import copy

from trainshed_client.convert import job, launching, pods, queueing, restarts
from trainshed_client.convert.job import Manifest
from trainshed_client.convert.origin import Origin
from trainshed_client.convert.source import Source
from trainshed_client.documents.problems import FieldPath, shown
from trainshed_client.documents.reading import Document

RUNTIME_KINDS = ("ClusterTrainingRuntime", "TrainingRuntime")
REASONS = {
    "initializer": "fetch data and models in an init container, or in the program",
    "replicatedJobs": "only the pods that train have a counterpart",
    "podGroupPolicy": "set schedulerName in podTemplate, and the operator makes the PodGroup",
    "podFailurePolicy": "a disruption costs one of maxPreemptionFailures, which has no limit",
    "network": "workers meet by IP address",
    "mlPolicy": "only the size, and the policies torch, jax and xgboost, are read",
    **dict.fromkeys(
        ("podSpecOverrides", "podTemplateOverrides", "runtimePatches"),
        "only changes to the training pods are read",
    ),
}

_NODE = "node"  # Kubeflow's name for the replicated job that trains, and for its container
_ANCESTOR = "trainer.kubeflow.org/trainjob-ancestor-step"
_TRAINER = ("spec", "trainer")
_POLICY = ("spec", "mlPolicy")
_ELASTIC = (*_POLICY, "torch", "elasticPolicy")
_JOBSET = ("spec", "template", "spec")
_JOB_BACKOFF_LIMIT = 6  # a Kubernetes Job's default
# What these policies tell each pod, in our variables.
_EXPORTS = {
    "jax": {
        "JAX_NUM_PROCESSES": "$(PET_NNODES)",
        "JAX_PROCESS_ID": "$(NODE_RANK)",
        "JAX_COORDINATOR_ADDRESS": "$(MASTER_ADDR):$(MASTER_PORT)",
    },
    "xgboost": {
        "DMLC_NUM_WORKER": "$(WORLD_SIZE)",
        "DMLC_TASK_ID": "$(NODE_RANK)",
        "DMLC_TRACKER_URI": "$(MASTER_ADDR)",
        "DMLC_TRACKER_PORT": "$(MASTER_PORT)",
    },
}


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
    _add_marks(source, ("spec",), ours)
    if source.peek(("spec", "managedBy"), str) == "trainer.kubeflow.org/trainjob-controller":
        source.take(("spec", "managedBy"), str)

    bare = pods.Pod(source, _TRAINER, {"spec": {"containers": [{"name": _NODE}]}}, 0)
    pod, target, batch_job = _runtimes_pod(runtime) if runtime else (bare, _NODE, None)
    _apply_overrides(source, pod, target, ours)
    if runtime:
        _add_marks(runtime, ("spec", "template", "metadata"), ours)
    _apply_trainer(source, pod)
    # From here on, the pod is the job's, and so are the notes on it.
    pod = pods.Pod(source, _TRAINER, pod.template, pod.index, is_merged=True)

    origin = _origin(source, runtime, pod)
    launch = launching.of(pod, origin, entrypoint)
    launch.apply(spec)
    job.set_size(spec, launch.least_pods, origin.pods, launch.workers_per_pod)

    limits = list(launch.restart_limits)
    if runtime and batch_job:
        limits += restarts.take(runtime, (*_ELASTIC, "maxRestarts"))
        limits += restarts.take(runtime, (*_JOBSET, "failurePolicy", "maxRestarts"))
        limits += (backoff := restarts.take(runtime, (*batch_job, "backoffLimit")))
        restarts.carry_to_starts(spec, pod, backoff)
        restarts.carry_rules(runtime, (*batch_job, "podFailurePolicy"), spec, pod)
    if restarts.carry(spec, limits) is None:
        restarts.set_limit(spec, _JOB_BACKOFF_LIMIT)
        message = f"maxFailures is {_JOB_BACKOFF_LIMIT}, the default of the Job that Kubeflow makes"
        source.note(("spec", "runtimeRef", "name"), message)
    job.carry_lifetime(source, ("spec",), ours)
    queueing.of_train_job(source, runtime, ours, pod)
    pods.place(pod, spec, launch.workers_per_pod)
    return ours


def _add_marks(source: Source, path: FieldPath, ours: Manifest) -> None:
    """The JobSet's labels and annotations, among which queues look for their settings."""
    for key in ("labels", "annotations"):
        entries = source.take((*path, key), dict) or {}
        job.put(ours["metadata"], key, entries | ours["metadata"].get(key, {}))


def _origin(source: Source, runtime: Source | None, pod: pods.Pod) -> Origin:
    nodes = runtime and job.count(runtime, (*_POLICY, "numNodes"))
    nodes = job.count(source, (*_TRAINER, "numNodes")) or nodes
    if not nodes and not runtime:
        source.note(_TRAINER, "has no numNodes, so the job has 1 pod, whatever its runtime says")
    processes = runtime and runtime.take((*_POLICY, "torch", "numProcPerNode"), object)
    processes = source.take((*_TRAINER, "numProcPerNode"), object) or processes
    exports: dict[str, str] = {}
    if runtime and runtime.peek((*_POLICY, "torch"), dict) is None:
        policy = next((p for p in _EXPORTS if runtime.peek((*_POLICY, p), dict) == {}), "")
        runtime.take((*_POLICY, policy), dict)
        exports, count = _EXPORTS.get(policy, {}), policy == "xgboost" and pod.gpus
        if processes:
            message = f"not carried over: {shown(processes)} is for torch's policy alone"
            source.note((*_TRAINER, "numProcPerNode"), message)
        processes = count or 1
    return Origin(
        path=(*_TRAINER, "command"),
        pods=nodes or 1,
        least_pods=_least_pods(runtime, nodes or 1),
        processes=processes,
        cpu_processes=max(1, pod.amount("cpu")),
        renamed={"JOB_COMPLETION_INDEX": "NODE_RANK"},
        exports=exports,
        only_pet=True,
        host=f"{_NODE}-0",
        leader=f"{_NODE}-0",
    )


def _least_pods(runtime: Source | None, nodes: int) -> int:
    """Kubeflow makes numNodes pods, whatever range its runtime names."""
    if not runtime:
        return nodes
    least, most = (job.count(runtime, (*_ELASTIC, key)) for key in ("minNodes", "maxNodes"))
    if (most or nodes) != nodes or (least or nodes) > nodes:
        message = f"its range is {least} to {most} pods, but the job has at most {nodes}: numNodes"
        runtime.note(_ELASTIC, message)
    return min(least or nodes, nodes)


def _runtimes_pod(runtime: Source) -> tuple[pods.Pod, str, FieldPath]:
    """The pod that trains, the name by which overrides aim at it, and its Job's spec."""
    runtime.take(("metadata", "labels", "trainer.kubeflow.org/framework"), str)
    for key in ("name", "namespace", *job.SERVERS_METADATA):
        runtime.take(("metadata", key), object)
    for policy in ("mpi", "flux"):
        if runtime.peek((*_POLICY, policy), dict) is not None:
            runtime.refuse((*_POLICY, policy), "has no counterpart: start the program by torchrun")
    for path in runtime.items((*_JOBSET, "replicatedJobs")):
        step = (*path, "template", "metadata", "labels", _ANCESTOR)
        if runtime.peek((*path, "name"), str) == _NODE or runtime.peek(step, str) == "trainer":
            runtime.take(step, str)
            if (copies := runtime.take((*path, "replicas"), int)) not in (None, 1):
                runtime.note((*path, "replicas"), f"not carried over: 1 job trains, not {copies}")
            pod = pods.take(runtime, (*path, "template", "spec", "template"), _NODE)
            return pod, runtime.take((*path, "name"), str) or _NODE, (*path, "template", "spec")
    return runtime.refuse((*_JOBSET, "replicatedJobs"), f"has no job named {_NODE}")


def _apply_overrides(source: Source, pod: pods.Pod, target: str, ours: Manifest) -> None:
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
        _add_marks(source, (*patch, "trainingRuntimeSpec", "template", "metadata"), ours)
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
    if pod.main.get("command") == ["tune", "run"]:
        message = "Kubeflow adds a recipe and a config to `tune run`: write them into the command"
        source.refuse((*_TRAINER, "command"), message)
    path = (*_TRAINER, "resourcesPerNode")
    if resources := pods.checked(source, path, "V1ResourceRequirements"):
        pods.merge(pod.main, {"resources": copy.deepcopy(resources)})
        if pod.main["resources"] != resources:  # older releases dropped the runtime's
            source.note(path, f"is laid over the runtime's: {shown(pod.main['resources'], 300)}")
