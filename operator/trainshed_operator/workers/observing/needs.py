"""From pods and nodes as the API server shows them to what decides whether one fits the other."""

import collections
import functools
import json
import math
import re
from collections.abc import Mapping
from typing import Any

from trainshed_operator.api import quantity
from trainshed_operator.controller.admission import fit
from trainshed_operator.workers.manifests import resources

Body = Mapping[str, Any]

_INSUFFICIENT = re.compile(r"Insufficient ([\w./-]*\w)")
_OTHER_LACKS = {"Too many pods": "pods", "cannot allocate all claims": fit.CLAIMED}
_MOST = 2**63  # Kubernetes stores any exponent, and a million digits would stall every job
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def of_pod(spec: Body) -> fit.Needs:
    def requests(container: Body) -> Body:
        found: Body = container.get("resources", {}).get("requests", {})
        return found

    initial = spec.get("initContainers", [])
    lasting = spec["containers"] + [c for c in initial if c.get("restartPolicy") == "Always"]
    relevant = {
        "lasting": [*map(requests, lasting), spec.get("overhead", {}), {"pods": "1"}],
        "initial": [*map(requests, initial)],
        "priority": spec.get("priority", 0),
        "selector": spec.get("nodeSelector", {}),
        "affinity": spec.get("affinity", {}).get("nodeAffinity", {}).get(_REQUIRED, {}),
        "tolerations": spec.get("tolerations", []),
        "claimed": sum(map(_claimed_gpus, spec["containers"])),
    }
    return _parse(json.dumps(relevant))


def of_node(body: Body) -> fit.Node:
    metadata, taints = body["metadata"], body.get("spec", {}).get("taints", [])
    return fit.Node(
        name=metadata["name"],
        allocatable=_amounts(body.get("status", {}).get("allocatable", {})),
        labels=metadata.get("labels", {}),
        taints=tuple(
            fit.Taint(taint["key"], taint.get("value", ""), taint["effect"])
            for taint in taints
            if taint["effect"] != "PreferNoSchedule"
        ),
    )


def short_of(verdict: str) -> frozenset[str]:
    """The resources that the scheduler's message names."""
    names = _INSUFFICIENT.findall(verdict)
    return frozenset([*names, *(name for words, name in _OTHER_LACKS.items() if words in verdict)])


def _claimed_gpus(container: Body) -> int:
    grant, amounts = resources.granted(container), container.get("resources", {})
    return 0 if grant.source in amounts.get("limits", {}) else grant.number


@functools.lru_cache(maxsize=1024)  # so that a job's pods share one object
def _parse(text: str) -> fit.Needs:
    relevant = json.loads(text)
    total: collections.Counter[str] = collections.Counter()
    for requests in relevant["lasting"]:
        total += _amounts(requests)
    for requests in relevant["initial"]:
        total |= _amounts(requests)
    selector = [fit.Requirement(key, "In", (value,)) for key, value in relevant["selector"].items()]
    terms = relevant["affinity"].get("nodeSelectorTerms", [{}])
    return fit.Needs(
        requests=tuple(sorted(total.items())),
        priority=relevant["priority"],
        terms=tuple((*selector, *_requirements(term)) for term in terms),
        tolerations=tuple(map(_toleration, relevant["tolerations"])),
        claimed=relevant["claimed"],
    )


def _requirements(term: Body) -> list[fit.Requirement]:
    listed = term.get("matchExpressions", []) + term.get("matchFields", [])
    return [fit.Requirement(r["key"], r["operator"], tuple(r.get("values", ()))) for r in listed]


def _toleration(body: Body) -> fit.Toleration:
    value = body.get("value", "") if body.get("operator", "Equal") == "Equal" else None
    return fit.Toleration(body.get("key") or None, value, body.get("effect") or None)


def _amounts(quantities: Body) -> collections.Counter[str]:
    return collections.Counter({name: _thousandths(text) for name, text in quantities.items()})


def _thousandths(text: str) -> int:
    try:
        amount = quantity.parse_quantity(text)
    except ValueError:
        return _MOST * 1000
    return math.ceil(amount * 1000) if amount < _MOST else _MOST * 1000
