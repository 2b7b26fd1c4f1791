"""Chooses a pod's user and meets the `restricted` level, without undoing anyone's choices."""

import copy

from trainshed.protocol.job import USER_NAME
from trainshed_operator.workers.manifests import merging, template
from trainshed_operator.workers.manifests.template import Manifest

# As in worker_image/Dockerfile. It is also the user of Ray's images.
USER_ID = 1000
HOME = "/trainshed/home"

_HOST_NAMESPACES = ("hostIPC", "hostNetwork", "hostPID")
# Volumes that start with the pod. Any other holds files that may be root's, whatever the fsGroup:
# Kubernetes applies that to no hostPath, no NFS, and by default no ReadWriteMany claim.
_OWN_VOLUME_FIELDS = frozenset(
    {"name", "configMap", "downwardAPI", "emptyDir", "projected", "secret"}
)
# On each container and not on the pod, where it would also bind sidecars that need root.
_RESTRICTED = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "runAsNonRoot": True,
    "seccompProfile": {"type": "RuntimeDefault"},
}


def leaves_choice(pod: Manifest) -> bool:
    """Whether a template chooses no securityContext for the workers, and has no use for root."""
    spec, trainer = template.mapping(pod, "spec"), template.trainer(pod)
    containers = template.containers(pod)
    return not (
        spec.get("securityContext")
        or trainer.get("securityContext")
        or any(spec.get(field) for field in _HOST_NAMESPACES)
        or any(v.keys() - _OWN_VOLUME_FIELDS for v in template.items(spec, "volumes"))
        or any(port.get("hostPort") for c in containers for port in template.items(c, "ports"))
        or any(template.peek(c, "securityContext").get("privileged") for c in containers)
    )


def setting(pod: Manifest, key: str, container: Manifest | None = None) -> object:
    """What holds for a container, by default the trainer."""
    own = template.peek(container or template.trainer(pod), "securityContext").get(key)
    return template.peek(pod, "spec", "securityContext").get(key) if own is None else own


def restrict_all(pod: Manifest, user: int | None = USER_ID) -> Manifest:
    """A copy, for a namespace that admits nothing less."""
    pod = copy.deepcopy(pod)
    for container in template.containers(pod):
        restrict(pod, container, user)
    return pod


def restrict(pod: Manifest, container: Manifest, user: int | None = USER_ID) -> None:
    """Any other `user` has been put in by `replace_user`, or will be by the cluster."""
    missing = {k: v for k, v in _RESTRICTED.items() if setting(pod, k, container) is None}
    context = template.mapping(container, "securityContext")
    context |= copy.deepcopy(missing)
    template.mapping(context, "capabilities").setdefault("drop", ["ALL"])
    # A kubelet refuses runAsNonRoot with an image whose user is root or a name.
    if user == USER_ID and setting(pod, "runAsUser", container) is None:
        _choose_user(pod, container)


def replace_user(pod: Manifest, written: Manifest, user: int | None) -> None:
    """For a namespace with IDs of its own. It assigns the groups and, given None, the user."""
    chosen = template.peek(written, "spec", "securityContext")
    for key in {"fsGroup", "fsGroupChangePolicy"} - chosen.keys():
        template.peek(pod, "spec", "securityContext").pop(key, None)
    own = {each.get("name"): each for each in template.containers(written)}
    ours = {"runAsUser", "runAsGroup"} | ({"runAsNonRoot"} if user is None else set())
    for container in template.containers(pod):
        context = template.mapping(container, "securityContext")
        kept = template.peek(own.get(container.get("name"), {}), "securityContext")
        for key in ours - kept.keys():
            context.pop(key, None)
        if user is not None and setting(pod, "runAsUser", container) is None:
            context["runAsUser"] = user


def suit_default_image(pod: Manifest) -> None:
    """Its own user is root, so any other lacks a number, a name or a home."""
    trainer = template.trainer(pod)
    if setting(pod, "runAsUser"):
        _give_home(pod, trainer)
    elif setting(pod, "runAsNonRoot") and setting(pod, "runAsUser") is None:
        _choose_user(pod, trainer)


def _choose_user(pod: Manifest, container: Manifest) -> None:
    context = template.mapping(container, "securityContext")
    context["runAsUser"] = USER_ID
    if setting(pod, "runAsGroup", container) is None:
        context["runAsGroup"] = USER_ID
    shared = template.mapping(pod, "spec", "securityContext")
    if "fsGroup" not in shared:
        # Or every pod's start would walk all the files of its volumes.
        shared |= {"fsGroup": USER_ID, "fsGroupChangePolicy": "OnRootMismatch"} | shared
    if container is template.main_container(pod):
        _give_home(pod, container)


def _give_home(pod: Manifest, trainer: Manifest) -> None:
    # getpass, and so torch and Ray, read USER before /etc/passwd, which may not know this user.
    home = {
        "env": [{"name": "HOME", "value": HOME}, {"name": "USER", "value": USER_NAME}],
        "volumeMounts": [{"name": "trainshed-home", "mountPath": HOME}],
    }
    trainer |= merging.overlay(home, trainer)
    pod["spec"] |= merging.overlay(
        {"volumes": [{"name": "trainshed-home", "emptyDir": {}}]}, pod["spec"]
    )
