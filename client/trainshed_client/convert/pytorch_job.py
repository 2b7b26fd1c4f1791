"""Kubeflow Training Operator's PyTorchJob."""

from trainshed_client.convert import job, launching, pods, queueing, restarts
from trainshed_client.convert.job import Manifest
from trainshed_client.convert.origin import Origin
from trainshed_client.convert.source import Source
from trainshed_client.documents.problems import shown
from trainshed_operator.api.spec import UNLIMITED

REASONS = {
    **dict.fromkeys(
        ("rdzvBackend", "rdzvHost", "rdzvPort", "rdzvId", "rdzvConf", "standalone"),
        "the operator arranges the rendezvous",
    ),
    "metrics": "an elastic job grows into free room, not by an autoscaler's metrics",
    "cleanPodPolicy": "ended pods hold no resources, and stay until ttlSecondsAfterFinished",
    "schedulingPolicy": "a gang is the job's minimum size, with its pods' resources",
}

_REPLICAS = ("spec", "pytorchReplicaSpecs")
_ELASTIC = ("spec", "elasticPolicy")
_RUN = ("spec", "runPolicy")
_POLICIES = ("OnFailure", "Never", "ExitCode", "Always")


def convert(source: Source, entrypoint: list[str]) -> Manifest:
    ours = job.start(source)
    spec = ours["spec"]
    counts = {
        role: 1
        if (count := job.count(source, (*_REPLICAS, role, "replicas"), 0)) is None
        else count
        for role in source.peek(_REPLICAS, dict) or ()
        if role.lower() in ("master", "worker")
    }
    if not (counts := {role: count for role, count in counts.items() if count}):
        source.refuse(_REPLICAS, "needs a Master or a Worker")
    pod, total = _one_pod(source, counts), sum(counts.values())
    least, most = _pod_counts(source, total)

    processes = source.take((*_ELASTIC, "nProcPerNode"), object)
    processes = source.take(("spec", "nprocPerNode"), object) or processes
    # Kubeflow's RANK counts pods, and so does its WORLD_SIZE unless nprocPerNode is a number.
    per_pod = job.whole_number(processes)
    origin = Origin(
        path=(*pod.main_path, "command"),
        pods=most,
        least_pods=least,
        processes=processes,
        cpu_processes=None,
        given={"WORLD_SIZE": str(total * (per_pod or 1))},
        renamed={"RANK": "NODE_RANK"} | ({} if per_pod else {"WORLD_SIZE": "NNODES"}),
        host="(master|worker)",
        leader="master" if "master" in map(str.lower, counts) else "worker",
    )
    launch = launching.of(pod, origin, entrypoint)
    launch.apply(spec)
    job.set_size(spec, launch.least_pods, most, launch.workers_per_pod)
    _note_range(source, total, most, pod, launch.workers_per_pod)

    _carry_restarts(pod, spec, list(counts), launch.restart_limits)
    job.carry_lifetime(source, _RUN, ours)
    queueing.of_pytorch_job(source, (*_RUN, "schedulingPolicy"), ours, pod)
    pods.place(pod, spec, launch.workers_per_pod)
    return ours


def _one_pod(source: Source, counts: dict[str, int]) -> pods.Pod:
    """All our pods are alike, so the workers' template serves rank 0 too."""
    roles = sorted(counts, key=lambda role: role.lower() != "worker")
    kept, *others = (pods.take(source, (*_REPLICAS, r, "template"), "pytorch") for r in roles)
    for role, other in zip(roles[1:], others, strict=True):
        lost = dict(pods.differences(other.template, kept.template, other.path))
        for path, values in lost.items():
            source.note(path, f"not carried over: all pods use the Worker's template{values}")
        for path, _ in pods.differences(kept.template, other.template, other.path):
            if path not in lost:
                source.note(
                    (*kept.path, *path[len(other.path) :]), "now applies to rank 0's pod too"
                )
        if other.gpus != kept.gpus:
            now = sum(counts.values()) * kept.gpus
            before = now + counts[role] * (other.gpus - kept.gpus)
            source.note(other.main_path, f"the job's GPUs go from {before} to {now}")
    return kept


def _pod_counts(source: Source, replicas: int) -> tuple[int, int]:
    """Kubeflow makes `replicas` pods, whatever the range. Here, all of maxWorkers is asked for."""
    least, most = (job.count(source, (*_ELASTIC, key)) for key in ("minReplicas", "maxReplicas"))
    least, most = least or most or replicas, most or least or replicas
    if least > most:
        source.refuse((*_ELASTIC, "minReplicas"), f"is {least}, and above maxReplicas ({most})")
    return least, min(max(replicas, least), most)


def _note_range(source: Source, replicas: int, most: int, pod: pods.Pod, per_pod: int) -> None:
    size = job.size_in_words(most, per_pod, pod.gpus)
    if most != replicas:
        source.note(_ELASTIC, f"replicas ({replicas}) is outside its range, so the job has {size}")
    if (allowed := source.peek((*_ELASTIC, "maxReplicas"), int) or 0) > most:
        message = (
            f"not carried over: the job asks for {size}, as replicas did. With maxWorkers:"
            f" {allowed * per_pod}, it would take up to"
            f" {job.size_in_words(allowed, per_pod, pod.gpus)} whenever there is room"
        )
        source.note((*_ELASTIC, "maxReplicas"), message)


def _carry_restarts(
    pod: pods.Pod, spec: Manifest, roles: list[str], of_launcher: list[restarts.Limit]
) -> None:
    source = pod.source
    paths = [(*_REPLICAS, role, "restartPolicy") for role in roles]
    policies = {path: source.take(path, str) or "OnFailure" for path in paths}
    for path, policy in policies.items():
        if policy not in _POLICIES:
            source.refuse(path, f"must be one of {', '.join(_POLICIES)}, not {shown(policy)}")
    in_pod = [*of_launcher, *restarts.take(source, (*_ELASTIC, "maxRestarts"))]
    backoff = restarts.take(source, (*_RUN, "backoffLimit"))
    limit = restarts.carry(spec, [*in_pod, *backoff])
    restarts.carry_to_starts(spec, pod, backoff)
    if set(policies.values()) == {"Never"}:
        if limit and not in_pod:
            source.note(paths[0], f"is Never, but backoffLimit now allows restarts: {limit}")
        return
    by_exit_code = set(policies.values()) <= {"ExitCode", "Never"} and not (in_pod and limit)
    what = "a death by a signal" if by_exit_code else "any failure"
    if limit is None:
        restarts.set_limit(spec, UNLIMITED)
        message = f"{what} restarts without limit, as in Kubeflow: consider lowering maxFailures"
        source.note(paths[0], message)
    elif not backoff:
        source.note(paths[0], f"restarted pods without limit, and maxFailures is now {limit}")
    if by_exit_code:
        restarts.only_after_signals(spec)
    for path, policy in policies.items():
        if policy != ("ExitCode" if by_exit_code else "OnFailure"):
            source.note(path, f"not carried over: {what} restarts all workers, within maxFailures")
