"""A job's pod: the user's template, with the spec laid over it and defaults filled in under it."""

import copy
import zlib

from trainshed.protocol import job as pod_layout
from trainshed_operator.api import names
from trainshed_operator.api.job import TrainJob
from trainshed_operator.workers.manifests import (
    disruption,
    gpus,
    merging,
    own_limits,
    placement,
    pod_defaults,
    pod_revision,
    resources,
    secret_sources,
    security,
    storage,
    template,
)
from trainshed_operator.workers.manifests.settings import PodSettings
from trainshed_operator.workers.manifests.template import InvalidJobError, Manifest

JOB_VOLUME = "trainshed-job"
KEY_VOLUME = "trainshed-key"
AGENT_PORT = 7747
# On the host's network each pod needs a port of its own: below NodePorts and ephemeral ports.
HOST_PORTS = range(20_000, 29_000)

DEFAULT_LABELS = {"sidecar.istio.io/inject": "false"}
_DEFAULT_ANNOTATIONS = {
    "kubectl.kubernetes.io/default-container": names.TRAINER_CONTAINER,
    "linkerd.io/inject": "disabled",
    "sidecar.istio.io/inject": "false",
}


def build(job: TrainJob, settings: PodSettings, slot: int | None, name: str) -> Manifest:
    """The pod for a slot or, given none, a spare."""
    pod = pod_defaults.under(job, settings) | {"apiVersion": "v1", "kind": "Pod"}
    spec, trainer = template.mapping(pod, "spec"), template.trainer(pod)
    _check_sidecars(spec, trainer)
    _set_metadata(template.mapping(pod, "metadata"), job, slot, name)

    spec["restartPolicy"] = "Never"
    spec["terminationGracePeriodSeconds"] = job.spec_in_effect.drain_timeout_s
    spec.setdefault("enableServiceLinks", False)
    if not spec.get("serviceAccountName"):  # whoever names an account wants to use it
        spec.setdefault("automountServiceAccountToken", False)
    if spec.get("hostNetwork"):
        spec.setdefault("dnsPolicy", "ClusterFirstWithHostNet")

    trainer["image"] = job.status.image
    _prepare_for_failures(spec, job)
    port = _agent_port(job, name) if spec.get("hostNetwork") else AGENT_PORT
    template.items(trainer, "ports").append({"name": names.AGENT_PORT_NAME, "containerPort": port})
    _set_command(trainer)
    _set_environment(trainer, job, port)
    _add_volumes(spec, trainer, job)
    storage.mount(spec, trainer, job)
    secure_default_image(pod, job, settings)

    gpus.apply(pod, job, settings, assets_name(job))
    if limit := resources.disk_limit(trainer):
        trainer["env"].append({"name": pod_layout.DISK_LIMIT_VARIABLE, "value": str(limit)})
    placement.apply(spec, job, settings, spare=slot is None)
    disruption.protect(pod)
    own_limits.record(pod)
    secret_sources.mark(spec, trainer)
    return pod


def build_from(
    model: Manifest, job: TrainJob, settings: PodSettings, slot: int | None, name: str
) -> Manifest:
    """As `build`, but far quicker if it can share the spec of `model`, another pod of the job."""
    metadata = model["metadata"]
    is_spare = metadata["labels"][names.SLOT_LABEL] == slot_label(None)
    if model["spec"].get("hostNetwork") or is_spare != (slot is None):
        return build(job, settings, slot, name)
    labels = metadata["labels"] | {names.SLOT_LABEL: slot_label(slot)}
    own = {"name": name, "labels": labels, "annotations": dict(metadata["annotations"])}
    return model | {"metadata": metadata | own}


def slot_label(slot: int | None) -> str:
    return names.SPARE_SLOT if slot is None else str(slot)


def assets_name(job: TrainJob) -> str:
    """The name of the job's own Secret and ConfigMap."""
    pods = job.status.controller.pods
    name = f"{job.child_prefix}-{pods.revision}"
    return f"{name}-{pods.agent}" if pods.agent else name


def own_agent_name(job: TrainJob) -> str:
    return f"{assets_name(job)}-agent"


def agent_config_map_name(agent: str) -> str:
    return f"trainshed-agent-{agent}"


def ownership(job: TrainJob) -> Manifest:
    """The metadata that ties an object to its job."""
    owner = {"apiVersion": names.API_VERSION, "kind": names.KIND, "name": job.name, "uid": job.uid}
    return {
        "namespace": job.namespace,
        "labels": {names.JOB_NAME_LABEL: job.name, names.JOB_UID_LABEL: job.uid},
        "ownerReferences": [owner | {"controller": True, "blockOwnerDeletion": True}],
    }


def _check_sidecars(spec: Manifest, trainer: Manifest) -> None:
    for container in spec["containers"]:
        if container is not trainer and not container.get("image"):
            raise InvalidJobError(
                f"in spec.podTemplate, container {container.get('name')!r} has no image: give it"
                f" one, or name it {names.TRAINER_CONTAINER!r} if the workers should run in it"
            )


def _prepare_for_failures(spec: Manifest, job: TrainJob) -> None:
    containers = list(spec["containers"])
    containers += template.items(spec, "initContainers") if spec.get("initContainers") else []
    for container in containers:  # so that the pod's status has the end of its output
        container.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")
    # A slip in a later edit must not keep a running job from getting pods.
    policy = None if job.status.attempt else job.spec.pod_failure_policy
    for rule in policy.rules if policy else ():
        name = rule.on_exit_codes.container_name
        if name and not any(container.get("name") == name for container in containers):
            raise InvalidJobError(
                f"in spec.podFailurePolicy, the pod has no container {name!r}: name an init"
                f" container or a sidecar, or {names.TRAINER_CONTAINER!r} for the workers"
            )


def _set_metadata(metadata: Manifest, job: TrainJob, slot: int | None, name: str) -> None:
    labels, annotations = (template.mapping(metadata, key) for key in ("labels", "annotations"))
    # Istio reads the label first, so ours must not override a user's annotation, or the reverse.
    chosen = labels.keys() | annotations.keys()
    labels |= {key: value for key, value in DEFAULT_LABELS.items() if key not in chosen}
    annotations |= {key: value for key, value in _DEFAULT_ANNOTATIONS.items() if key not in chosen}
    owned = ownership(job)
    labels |= owned.pop("labels") | {names.SLOT_LABEL: slot_label(slot)}
    labels[names.GROUP_LABEL] = str(job.status.controller.pods.base_serial)
    metadata |= owned | {"name": name}


def secure_default_image(pod: Manifest, job: TrainJob, settings: PodSettings) -> None:
    if pod_revision.own_image(job):
        return
    pin = pod_defaults.pinned(job, settings)
    # A namespace that allows no root still gets a restricted pod: see `pod_admission`.
    may_need_root = storage.is_directory(job) or not security.leaves_choice(
        copy.deepcopy(job.spec.pod_template)
    )
    if pin.restricted and not may_need_root:
        security.restrict(pod, template.trainer(pod))
    else:
        security.suit_default_image(pod)


def _agent_port(job: TrainJob, name: str) -> int:
    """Distinct among pods made together. A replacement draws anew, in case the port was taken."""
    _, place, serial = name.rsplit("-", 2)
    offset = zlib.crc32(f"{job.uid} {serial}".encode()) + int(place.lstrip("s"))
    return HOST_PORTS[offset % len(HOST_PORTS)]


def _set_command(trainer: Manifest) -> None:
    agent = ["python3", f"{pod_layout.JOB_DIR}/{pod_layout.AGENT_FILE}"]
    wrapper, arguments = template.words(trainer, "command"), template.words(trainer, "args")
    if wrapper:
        arguments += agent
    elif arguments:
        raise InvalidJobError(
            "in spec.podTemplate, the trainer has args but no command: put your program in"
            " spec.command, or name the wrapper that takes these args"
        )
    else:
        wrapper += agent


def _set_environment(trainer: Manifest, job: TrainJob, port: int) -> None:
    def from_field(variable: str, path: str) -> Manifest:
        return {"name": variable, "valueFrom": {"fieldRef": {"fieldPath": path}}}

    added = [
        *(variable.to_json() for variable in job.spec.env),
        from_field(pod_layout.POD_NAME_VARIABLE, "metadata.name"),
        from_field(pod_layout.NODE_NAME_VARIABLE, "spec.nodeName"),
        from_field(pod_layout.POD_IP_VARIABLE, "status.podIP"),
        {"name": pod_layout.PORT_VARIABLE, "value": str(port)},
    ]
    variables = template.items(trainer, "env")
    for variable in added:
        merging.set_variable(variables, variable)


def _add_volumes(spec: Manifest, trainer: Manifest, job: TrainJob) -> None:
    volumes, mounts = template.items(spec, "volumes"), template.items(trainer, "volumeMounts")

    def add(name: str, path: str, source: Manifest) -> None:
        volumes.append({"name": name, **source})
        mounts.append({"name": name, "mountPath": path})

    add(JOB_VOLUME, pod_layout.JOB_DIR, _job_volume(job))
    add(KEY_VOLUME, pod_layout.KEY_DIR, {"secret": {"secretName": assets_name(job)}})
    add("trainshed-scratch", pod_layout.SCRATCH_DIR, {"emptyDir": {}})
    if (code := job.spec.code) and code.git and code.git.secret_name:
        add(
            "trainshed-git",
            pod_layout.GIT_SECRET_DIR,
            {"secret": {"secretName": code.git.secret_name}},
        )
    # The runtime's own 64 MiB is too little for DataLoader workers and NCCL.
    has_own_shm = any(str(mount.get("mountPath")).rstrip("/") == "/dev/shm" for mount in mounts)
    if not has_own_shm and not spec.get("hostIPC"):
        add("trainshed-shm", "/dev/shm", {"emptyDir": {"medium": "Memory"}})
        trainer["env"].append({"name": pod_layout.PRIVATE_SHM_VARIABLE, "value": "/dev/shm"})


def _job_volume(job: TrainJob) -> Manifest:
    own = {"configMap": {"name": assets_name(job)}}
    source: Manifest
    if agent := job.status.controller.pods.agent:
        source = {"name": agent_config_map_name(agent)}
    else:  # the first release put the agent in the job's own, and of two sources the later wins
        source = {"name": own_agent_name(job), "optional": True}
    return {"projected": {"sources": [{"configMap": source}, own]}}
