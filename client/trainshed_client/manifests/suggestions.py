"""The field that was probably meant."""

import difflib
import re
from collections.abc import Iterable

from trainshed_client.documents.problems import FieldPath
from trainshed_client.manifests import schema

_POD = ("spec", "podTemplate", "spec")
_SCALING = ("spec", "scalingConfig")
# What Kubernetes, Kubeflow, KubeRay and torchrun call our fields.
_ELSEWHERE: dict[str, FieldPath] = {
    **dict.fromkeys(("replicas", "workers", "numnodes", "nnodes"), (*_SCALING, "numWorkers")),
    **dict.fromkeys(("nprocpernode", "numprocpernode"), (*_SCALING, "workersPerPod")),
    **dict.fromkeys(("resources", "resourcespernode"), (*_SCALING, "resourcesPerWorker")),
    **dict.fromkeys(("args", "entrypoint"), ("spec", "command")),
    "backofflimit": ("spec", "runConfig", "failureConfig", "maxFailures"),
    "template": ("spec", "podTemplate"),
    "nodeselector": (*_SCALING, "labelSelector"),
    "volumes": (*_POD, "volumes"),
    "containers": (*_POD, "containers"),
    "tolerations": (*_POD, "tolerations"),
    "affinity": (*_POD, "affinity"),
    "imagepullsecrets": (*_POD, "imagePullSecrets"),
    "serviceaccountname": (*_POD, "serviceAccountName"),
    "priorityclassname": (*_POD, "priorityClassName"),
    "volumemounts": (*_POD, "containers", 0, "volumeMounts"),
    "envfrom": (*_POD, "containers", 0, "envFrom"),
    "imagepullpolicy": (*_POD, "containers", 0, "imagePullPolicy"),
}


def field(path: FieldPath, siblings: Iterable[str], root: schema.Schema) -> FieldPath | None:
    """The same name spelled otherwise, here and then at another level, or else a name like it."""
    parent, name = path[:-1], _plain(str(path[-1]))
    here = {_plain(sibling): (*parent, sibling) for sibling in siblings}
    anywhere: dict[str, FieldPath] = {}
    paths = [other for other, _ in schema.parts(root) if other and isinstance(other[-1], str)]
    for other in sorted(paths, key=lambda other: _distance(parent, other[:-1])):
        anywhere.setdefault(_plain(str(other[-1])), other)
    for known in (here, anywhere, _ELSEWHERE if root is schema.of_job() else {}):
        if name in known and known[name] != path:
            return known[name]
    for known, cutoff in ((here, 0.7), (anywhere, 0.85)):
        if close := difflib.get_close_matches(name, known, n=1, cutoff=cutoff):
            return known[close[0]]
    return None


def word(given: str, choices: Iterable[str]) -> str | None:
    known = {_plain(choice): choice for choice in choices}
    close = difflib.get_close_matches(_plain(given), known, n=1, cutoff=0.7)
    return known[close[0]] if close else None


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _distance(one: FieldPath, other: FieldPath) -> int:
    shared = max(n for n in range(len(one) + 1) if one[:n] == other[:n])
    return len(one) + len(other) - 2 * shared
