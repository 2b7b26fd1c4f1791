"""From the placement fields of `scalingConfig` to a pod's selectors and affinities."""

import re
from collections.abc import Mapping

from trainshed_operator.api import names
from trainshed_operator.api.job import TrainJob
from trainshed_operator.api.status import AvoidedNode
from trainshed_operator.controller.core import scaling_policy
from trainshed_operator.workers.manifests import template
from trainshed_operator.workers.manifests.settings import PodSettings
from trainshed_operator.workers.manifests.template import InvalidJobError, Manifest

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_EXPRESSION = re.compile(r"(?P<negated>!)?(?:in\((?P<values>.*)\)|(?P<value>.*))", re.I | re.S)


def apply(pod_spec: Manifest, job: TrainJob, settings: PodSettings, *, spare: bool) -> None:
    config = job.spec.scaling_config
    selector = job.status.controller.pods.label_selector or config.label_selector
    for key in selector:  # the spec wins over the template
        template.mapping(pod_spec, "nodeSelector").pop(key, None)
    _require(pod_spec, selector)
    if config.accelerator_type:
        _require(pod_spec, _accelerator_labels(config.accelerator_type, settings))
    for node in job.status.avoided_nodes or ():
        _avoid(pod_spec, node, strictly=node.strict or bool(spare and node.leaving))
    # A spare on the node of the pod that it is to replace would be lost with it. One that the
    # job is to grow into belongs with the others.
    most = scaling_policy.bounds(config, job.status.workers_per_pod or 1).most
    apart = spare and config.placement_strategy == "PACK"
    apart = apart and job.status.controller.pods.count >= most
    # Twice, since the scheduler also counts the workers' wish to be near it, at the same weight.
    for strategy in ("SPREAD", "SPREAD") if apart else (config.placement_strategy,):
        _apply_strategy(pod_spec, strategy, job, spare=spare)


def tolerate(pod_spec: Manifest, resource: str) -> None:
    """Nodes with special hardware are usually tainted with its resource name."""
    tolerations = template.items(pod_spec, "tolerations")
    toleration = {"key": resource, "operator": "Exists", "effect": "NoSchedule"}
    if toleration not in tolerations:
        tolerations.append(toleration)


def _accelerator_labels(accelerator: str, settings: PodSettings) -> Mapping[str, str]:
    if accelerator not in settings.accelerators:
        known = ", ".join(sorted(settings.accelerators)) or "none"
        raise InvalidJobError(
            f"spec.scalingConfig.acceleratorType {accelerator!r} is not in the operator's map"
            f" (it has: {known}): ask the administrator to add it, or use labelSelector"
        )
    return settings.accelerators[accelerator]


def _require(pod_spec: Manifest, selector: Mapping[str, str]) -> None:
    for key, text in selector.items():
        parsed = _EXPRESSION.fullmatch(text)
        assert parsed is not None
        node_selector = template.mapping(pod_spec, "nodeSelector")
        if parsed["value"] == text and node_selector.setdefault(key, text) == text:
            continue
        listed = parsed["value"] if parsed["values"] is None else parsed["values"]
        expression = {
            "key": key,
            "operator": "NotIn" if parsed["negated"] else "In",
            "values": [value.strip() for value in listed.split(",")],
        }
        _add_to_every_term(pod_spec, "matchExpressions", expression)


def _avoid(pod_spec: Manifest, node: AvoidedNode, *, strictly: bool) -> None:
    elsewhere = {"key": "metadata.name", "operator": "NotIn", "values": [node.name]}
    if strictly:
        _add_to_every_term(pod_spec, "matchFields", elsewhere)
    else:
        preferred = template.items(
            template.mapping(pod_spec, "affinity", "nodeAffinity"), _PREFERRED
        )
        preferred.append({"weight": 100, "preference": {"matchFields": [elsewhere]}})


def _add_to_every_term(pod_spec: Manifest, kind: str, requirement: Manifest) -> None:
    """Terms are alternatives, so each must carry the requirement."""
    required = template.mapping(pod_spec, "affinity", "nodeAffinity", _REQUIRED)
    terms = template.items(required, "nodeSelectorTerms")
    if not terms:
        terms.append({})
    for term in terms:
        template.items(term, kind).append(requirement)


def _apply_strategy(pod_spec: Manifest, strategy: str, job: TrainJob, *, spare: bool) -> None:
    # Not an earlier group's pods: stuck Terminating on a dead node, they would draw ours there.
    group = str(job.status.controller.pods.base_serial)
    labels = {names.JOB_UID_LABEL: job.uid, names.GROUP_LABEL: group}
    is_moving = any(node.leaving for node in job.status.avoided_nodes or ())
    if spare and is_moving and strategy == "STRICT_PACK":  # they gather on the next node
        labels[names.SLOT_LABEL] = names.SPARE_SLOT
    term = {"labelSelector": {"matchLabels": labels}, "topologyKey": "kubernetes.io/hostname"}
    kind = "podAffinity" if strategy.endswith("PACK") else "podAntiAffinity"
    affinity = template.mapping(pod_spec, "affinity", kind)
    if strategy.startswith("STRICT_"):
        template.items(affinity, _REQUIRED).append(term)
    else:
        template.items(affinity, _PREFERRED).append({"weight": 100, "podAffinityTerm": term})
