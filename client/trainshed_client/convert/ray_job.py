"""KubeRay's RayJob, whose entrypoint is a Ray Train script."""

import json
import re

from trainshed.integrations.ray import refusals
from trainshed_client import argv, text
from trainshed_client.convert import job, pods, queueing, ray_script, restarts
from trainshed_client.convert.job import Manifest
from trainshed_client.convert.source import Source
from trainshed_client.documents import loader
from trainshed_client.documents.problems import FieldPath, UnreadableError, shown
from trainshed_client.documents.reading import Document
from trainshed_client.specs import runtime_env
from trainshed_client.variables import literal

REASONS = {
    **dict.fromkeys(("rayStartParams", "rayVersion"), "no Ray cluster is started"),
    **dict.fromkeys(("submitterPodTemplate", "submitterConfig"), "there is no submitter"),
    **dict.fromkeys(
        ("enableInTreeAutoscaling", "autoscalerOptions", "minReplicas", "maxReplicas"),
        "for an elastic job, set minWorkers and maxWorkers",
    ),
    **dict.fromkeys(
        ("shutdownAfterJobFinishes", "deletionStrategy"),
        "pods always free their resources at the end, and stay until ttlSecondsAfterFinished",
    ),
    "ttlSecondsAfterFinished": "the pods stay for their logs, and hold no resources",
    "headGroupSpec": "there is no head pod",
    "workerGroupSpecs": "all pods are alike, and follow the largest group",
    "clusterSelector": "a job has pods of its own: set image and scalingConfig",
}

_CLUSTER = ("spec", "rayClusterSpec")
_ENTRYPOINT = ("spec", "entrypoint")
_RUNTIME_ENV = ("spec", "runtimeEnvYAML")
_RUNTIME_ENV_REASONS = {
    "conda": "install packages in the image, or list them in dependencies.pip",
    **dict.fromkeys(
        ("working_dir", "py_modules"),
        "send the code with `trainshed submit -f FILE --working-dir DIR`, or name it in code.git",
    ),
}
_RAY_IMAGE = re.compile(r"/ray(?:-ml|-llm)?:(\d+\.\d+)")
_DIALS_HEAD = re.compile(r"-head-svc|RAY_IP\b|ray health-check")
# How GitHub and GitLab serve a revision as a zip, which is what a RayJob mostly names.
_ARCHIVE = re.compile(
    r"(https://[^@]+?)(?:/-/archive/(.+)/[^/]+|/archive/(?:refs/(?:heads|tags)/)?(.+))\.zip"
)


def convert(source: Source, entrypoint: list[str], documents: list[Document]) -> Manifest:
    ours = job.start(source)
    spec = ours["spec"]
    spec["command"] = _command(source, entrypoint)
    pod, count = _workers(source)
    runtime = _runtime_env(source)
    pods.merge(pod.main, {"env": _runtime_variables(source, runtime)})
    _carry_code(source, runtime, spec)
    _check_release(source, pod)
    count, per_pod = _fit_script(
        source, ray_script.find(spec["command"], documents), pod, count, spec
    )
    job.set_size(spec, count, count, per_pod)
    limits = restarts.take(source, ("spec", "backoffLimit"))
    restarts.carry(spec, [limit for limit in limits if limit.count])  # or the script's would lose
    # KubeRay fills in a TTL of 0, and heeds one only beside this switch.
    shuts_down = source.peek(("spec", "shutdownAfterJobFinishes"), bool)
    with_ttl = bool(shuts_down and source.peek(("spec", "ttlSecondsAfterFinished"), int))
    job.carry_lifetime(source, ("spec",), ours, with_ttl)
    queueing.of_ray_job(source, ours, pod)
    pods.place(pod, spec, per_pod)
    return ours


def _command(source: Source, entrypoint: list[str]) -> list[str]:
    line = (source.take(_ENTRYPOINT, str) or "").replace("\\\n", "").strip()
    if not line:
        return entrypoint or source.refuse(_ENTRYPOINT, "is missing: name it with --entrypoint")
    try:
        return argv.of_line(line, "bash")
    except ValueError as error:
        source.refuse(_ENTRYPOINT, f"is no shell command: {error}")


def _workers(source: Source) -> tuple[pods.Pod, int]:
    head_path = (*_CLUSTER, "headGroupSpec", "template")
    head = pods.take(source, head_path, None) if source.peek(head_path, dict) else None
    groups = source.items((*_CLUSTER, "workerGroupSpecs"))
    if not groups:
        bare = pods.Pod(source, _CLUSTER, {"spec": {"containers": [{}]}}, 0)
        return _without_ray_start(head or bare), 1

    def size(group: FieldPath) -> tuple[int, int]:
        """The GPUs of each pod, and the pods that KubeRay starts."""
        # From a copy, so that a group that is not chosen is still reported as left behind.
        copy = Source(source.document)
        asked, least, most, hosts = (
            job.count(copy, (*group, key), 0)
            for key in ("replicas", "minReplicas", "maxReplicas", "numOfHosts")
        )
        count = max(asked or 0, least or 0)
        count = 0 if copy.peek((*group, "suspend"), bool) else min(count, most or count)
        return pods.take(copy, (*group, "template"), None).gpus, count * (hosts or 1)

    sizes = {group: size(group) for group in groups}
    group = max(
        groups,
        key=lambda each: (sizes[each][0] > 0, sizes[each][0] * sizes[each][1], sizes[each][1]),
    )
    for key in ("groupName", "replicas", "numOfHosts"):
        source.take((*group, key), object)
    pod = _without_ray_start(pods.take(source, (*group, "template"), None))
    count = sizes[group][1] or source.peek((*group, "numOfHosts"), int) or 1
    all_pods = sum(each for _, each in sizes.values())
    all_gpus = sum(gpus * each for gpus, each in sizes.values()) + (head.gpus if head else 0)
    if (all_pods, all_gpus) != (count, count * pod.gpus):
        message = (
            f"started with a head, {text.counted(all_pods, 'worker pod')} and"
            f" {text.counted(all_gpus, 'GPU')} in all. The group that trains gives"
            f" {text.counted(count, 'pod')} and {text.counted(count * pod.gpus, 'GPU')}"
        )
        source.note(_CLUSTER, message)
    if (most := source.peek((*group, "maxReplicas"), int) or 0) > count and source.peek(
        (*_CLUSTER, "enableInTreeAutoscaling"), bool
    ):
        message = (
            f"could grow to {most} replicas, and the job keeps to {text.counted(count, 'pod')}"
        )
        source.note(group, message)
    if head:
        _add_drivers_needs(head, pod)
    return pod, count


def _fit_script(
    source: Source, script: ray_script.Script | None, pod: pods.Pod, count: int, spec: Manifest
) -> tuple[int, int]:
    """The pods, and the workers in each. The script sized a RayJob, and the spec sizes ours."""
    per_pod, asked = pod.gpus or 1, script.workers if script else None
    # The most workers in a pod that leave no pod half empty, and can share its GPUs equally.
    fitting = range(pod.gpus or -(-(asked or 1) // count), 0, -1)
    each = next((n for n in fitting if asked and not asked % n and not pod.gpus % n), 0)
    if asked and each and asked // each <= count:
        if asked // each < count:
            message = f"the script needs {asked // each} of the cluster's {count} worker pods"
            source.note(_CLUSTER, message)
        count, per_pod = asked // each, each
        whose = "as the script's ScalingConfig asks"
    else:
        whose = f"from the cluster's size. That wins over the script's {asked or 'ScalingConfig'}"
    size = job.size_in_words(count, per_pod, pod.gpus)
    source.note(_ENTRYPOINT, f"ran once, and now runs in each worker: {size}, {whose}")
    if script is None:
        source.note(_ENTRYPOINT, "add startRay: true if it uses Ray Data, tasks or actors")
    elif script.needs_cluster:
        spec["startRay"] = True
        message = "uses Ray Data, tasks or actors, so startRay is set. They get no GPUs here"
        source.note(_ENTRYPOINT, message)
    if script and not script.trains and count * per_pod > 1:
        message = f"shows no use of Ray Train, so its work would be done {count * per_pod} times"
        source.note(_ENTRYPOINT, message)
    return count, per_pod


def _check_release(source: Source, pod: pods.Pod) -> None:
    path: FieldPath = (*_CLUSTER, "rayVersion")
    if found := _RAY_IMAGE.search(pod.main.get("image", "")):
        path, release = (*pod.main_path, "image"), found[1]
    else:
        release = str(source.peek(path, object))
    numbers = tuple(map(int, re.findall(r"[0-9]{1,9}", release)[:2]))
    if len(numbers) == 2 and numbers < refusals.OLDEST_RAY:
        oldest = refusals.dotted(refusals.OLDEST_RAY)
        message = f"Ray {refusals.dotted(numbers)} is too old: the job needs {oldest} or newer"
        source.note(path, message)


def _without_ray_start(pod: pods.Pod) -> pods.Pod:
    for key in ("command", "args"):
        if pod.main.pop(key, None):
            pod.source.note((*pod.main_path, key), "not carried over: it ran before `ray start`")
    for key in ("lifecycle", "livenessProbe", "readinessProbe", "startupProbe"):
        if re.search(r"\bray(let)?\b|_healthz", json.dumps(pod.main.get(key))):
            del pod.main[key]
            pod.source.note((*pod.main_path, key), "not carried over: Ray's daemons do not run")
    pod_spec = pod.template["spec"]
    for index, container in reversed(list(enumerate(pod_spec.get("initContainers", ())))):
        if _DIALS_HEAD.search(json.dumps(container)):
            del pod_spec["initContainers"][index]
            message = "not carried over: it would wait for a head pod"
            pod.source.note(pod.at("spec", "initContainers", index), message)
    return pod


def _add_drivers_needs(head: pods.Pod, pod: pods.Pod) -> None:
    """The script ran on the head and now runs on the workers, so its files and variables follow."""
    for ours, theirs, key, identity in (
        (pod.template["spec"], head.template["spec"], "volumes", "name"),
        (pod.main, head.main, "volumeMounts", "mountPath"),
        (pod.main, head.main, "env", "name"),
    ):
        known = {item.get(identity) for item in ours.get(key, ())}
        added = [item for item in theirs.get(key, ()) if item.get(identity) not in known]
        job.put(ours, key, [*ours.get(key, ()), *added])
        if added:
            listed = shown([item.get(identity) for item in added], 200)
            head.source.note(head.path, f"every pod now gets its {key} {listed}")
    head.main["name"] = pod.main.get("name")
    for path, values in pods.differences(head.template, pod.template, head.path):
        head.source.note(path, f"not carried over: there is no head pod{values}")


def _runtime_env(source: Source) -> Manifest:
    try:
        runtime, _, _ = loader.load(source.take(_RUNTIME_ENV, str) or "{}")
    except UnreadableError as error:
        source.refuse(_RUNTIME_ENV, str(error))
    runtime = {} if runtime is None else runtime
    variables = runtime.get("env_vars") or {} if isinstance(runtime, dict) else None
    if not isinstance(variables, dict):
        source.refuse(_RUNTIME_ENV, "must be an object, and so must its env_vars")
    return dict(runtime)


def _carry_code(source: Source, runtime: Manifest, spec: Manifest) -> None:
    carried = {"env_vars"}
    if found := _ARCHIVE.fullmatch(str(runtime.get("working_dir"))):
        spec["code"] = {"git": {"url": found[1], "revision": found[2] or found[3]}}
        source.note((*_RUNTIME_ENV, "working_dir"), "it is cloned, so the image needs git")
        carried.add("working_dir")
    if wanted := runtime_env.dependencies(runtime):
        spec["dependencies"] = wanted
        carried.add(installer := "pip" if runtime.get("pip") else "uv")
        for key in runtime[installer] if isinstance(runtime[installer], dict) else ():
            if key != "packages":
                source.note((*_RUNTIME_ENV, installer, key), "not carried over")
    for key in [key for key in runtime if key not in carried]:
        reason = f": {_RUNTIME_ENV_REASONS[key]}" if key in _RUNTIME_ENV_REASONS else ""
        source.note((*_RUNTIME_ENV, key), f"not carried over{reason}")


def _runtime_variables(source: Source, runtime: Manifest) -> list[Manifest]:
    variables = runtime.get("env_vars") or {}
    found = []
    for name, value in variables.items():
        written = value if isinstance(value, str) else json.dumps(value)
        if "${" in written:
            message = "Ray fills in ${NAME}; here, write $(NAME) for a variable defined before it"
            source.note((*_RUNTIME_ENV, "env_vars", name), message)
        found.append(literal(name, written))
    return found
