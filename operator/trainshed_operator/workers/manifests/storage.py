"""Where a job's run is kept. To the pods, `pvc://claim/dir` is a mounted path like any other."""

from trainshed.protocol import job as pod_layout
from trainshed_operator.api.job import TrainJob
from trainshed_operator.api.runtime_ref import NAMESPACED
from trainshed_operator.api.spec import DEFAULT_STORAGE, NO_STORAGE
from trainshed_operator.workers.manifests import security, template
from trainshed_operator.workers.manifests.settings import PodSettings
from trainshed_operator.workers.manifests.template import Manifest

_SCHEME = "pvc://"
_VOLUME = "trainshed-storage"
_POD_LOCAL_SOURCES = {"emptyDir", "ephemeral"}


def default_for(job: TrainJob, settings: PodSettings) -> str | None:
    """A job that has started keeps what it had, even if that is nothing."""
    had = job.status.controller.default_storage
    if job.status.attempt or (
        had and job.spec.code and job.spec.code.snapshot
    ):  # its code is there
        return had
    default, is_of_namespace = settings.default_storage, False
    if (runtime := job.runtime) and runtime.spec.storage_path not in (None, DEFAULT_STORAGE):
        default, is_of_namespace = runtime.spec.storage_path, runtime.taken.kind == NAMESPACED
    if not (job.takes_default_storage and default) or default == NO_STORAGE:
        return None
    if is_of_namespace or default.startswith(_SCHEME):  # a claim is its namespace's own
        return default
    # Or two teams' runs of one name would be one run.
    path, mark, options = default.partition("?")
    return f"{path.rstrip('/')}/{job.namespace}{mark}{options}"


def explain(job: TrainJob, obstacle: str) -> str:
    """The scheduler names a missing claim, which means nothing to a user who asked for none."""
    claim = _claim(job)
    if not job.takes_default_storage or f'claim "{claim}" not found' not in obstacle:
        return obstacle
    whose = "the cluster's default storage"
    if job.runtime and job.runtime.spec.storage_path == job.storage_path:
        whose = f"the storage of {job.runtime.taken}"
    return (
        f"{whose} is {job.storage_path}, and namespace {job.namespace} has"
        f" no claim {claim}: create it as ReadWriteMany, or submit the job anew with a"
        " runConfig.storagePath of its own"
    )


def pod_local_mounts(pod: Manifest) -> list[str]:
    """Where the trainer mounts volumes that end with the pod."""
    volumes = template.items(template.mapping(pod, "spec"), "volumes")
    names = {volume.get("name") for volume in volumes if volume.keys() & _POD_LOCAL_SOURCES}
    mounts = template.items(template.trainer(pod), "volumeMounts")
    # A namespace's policy can give any later pod a home, which is where the default image works.
    local = {security.HOME: True}
    local |= {str(mount.get("mountPath")): mount.get("name") in names for mount in mounts}
    return [path for path, is_local in local.items() if is_local]


def mount(pod_spec: Manifest, trainer: Manifest, job: TrainJob) -> None:
    if (claim := _claim(job)) is None:
        return
    volumes = template.items(pod_spec, "volumes")
    # A kubelet never starts a pod that has the same claim under two volume names.
    for volume in volumes:
        source = volume.get("persistentVolumeClaim")
        if isinstance(source, dict) and source.get("claimName") == claim:
            break
    else:
        volume = {"name": _VOLUME, "persistentVolumeClaim": {"claimName": claim}}
        volumes.append(volume)
    mounts = template.items(trainer, "volumeMounts")
    mounts.append({"name": volume.get("name"), "mountPath": pod_layout.STORAGE_DIR})


def path_in_pod(job: TrainJob) -> str | None:
    path = job.storage_path
    if path is None or (claim := _claim(job)) is None:
        return path
    return pod_layout.STORAGE_DIR + path.removeprefix(_SCHEME + claim)


def is_directory(job: TrainJob) -> bool:
    """Whether the run is kept in the pod's file system, as opposed to a store or nowhere."""
    return (path_in_pod(job) or "").startswith(("/", "file://"))


def path_for_user(job: TrainJob, path: str) -> str:
    claim = _claim(job)
    if claim is None or not path.startswith(f"{pod_layout.STORAGE_DIR}/"):
        return path
    return _SCHEME + claim + path.removeprefix(pod_layout.STORAGE_DIR)


def _claim(job: TrainJob) -> str | None:
    path = job.storage_path or ""
    return path.removeprefix(_SCHEME).partition("/")[0] if path.startswith(_SCHEME) else None
