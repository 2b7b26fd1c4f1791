"""Which of a node's conditions and taints say that it is unwell.

Every detector names its own, so they are told by their words. A cordon, an autoscaler's mark and
the taint of a dedicated pool have none of these.
"""

import datetime
import re
from collections.abc import Iterator, Mapping
from typing import Any

from trainshed_operator.controller.admission import fit
from trainshed_operator.controller.core.observation import Ailment

Body = Mapping[str, Any]

_MAX_AILMENTS = 8
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ILL = re.compile(
    r"\b(unhealthy|problems?|errors?|fail(s|ed|ing|ures?)?(?! domain)|deadlock|read ?only"
    r"|fault[sy]?(?! toleran| domain)|corrupt\w*|pressure|unavailable|unreachable|frequent|degraded"
    r"|broken|bad|defective|missing|lost|hung|xid|quarantined?|out of service|(?<!agent )not ready"
    r"|gpu \w+ watch|(gpu)?ecc(?! (enabled|on))|link( status)? (inactive|down)|flapping|throttling"
    r"|xfs shutdown|exhausted|out of disk)\b"
)
# It denies a fault, or is about something that training does without.
_HARMLESS = re.compile(r"^no |\b(exporter|metrics|logging|ntp)\b")
_WELL = re.compile(r"\b(ready|healthy|health|ok)$")
_ABOUT_HEALTH = re.compile(r"\bhealthy?\b")
# To tolerate one of these taints is to tolerate the condition that it stands for.
_TAINTS = {
    ("Ready", "False"): "not-ready",
    ("Ready", "Unknown"): "unreachable",
    ("MemoryPressure", "True"): "memory-pressure",
    ("DiskPressure", "True"): "disk-pressure",
    ("PIDPressure", "True"): "pid-pressure",
    ("NetworkUnavailable", "True"): "network-unavailable",
}


def of_node(body: Body) -> tuple[Ailment, ...]:
    return (*_of_conditions(body), *_of_taints(body))[:_MAX_AILMENTS]


def _of_conditions(body: Body) -> Iterator[Ailment]:
    for condition in body.get("status", {}).get("conditions", []):
        kind, status = condition["type"], condition["status"]
        words, key = _words(kind), _TAINTS.get((kind, status))
        if _WELL.search(words) and not words.endswith("not ready"):
            is_ill = status == "False"
        else:
            is_ill = status == "True" and bool(_ILL.search(words))
        if key or (is_ill and not _HARMLESS.search(words)):
            taint = fit.Taint(f"node.kubernetes.io/{key}", "", "NoSchedule") if key else None
            changed = condition.get("lastTransitionTime") if key == "unreachable" else None
            silent_since = datetime.datetime.fromisoformat(changed) if changed else None
            yield Ailment(f"its condition {kind} is {status}", taint, silent_since)


def _of_taints(body: Body) -> Iterator[Ailment]:
    for each in body.get("spec", {}).get("taints", []):
        taint = fit.Taint(each["key"], each.get("value", ""), each["effect"])
        if taint.key == "node.kubernetes.io/unreachable":
            continue  # it follows the condition, which also says since when
        name = _words(taint.key.rpartition("/")[2])  # a company's domain may have any word
        is_ill = _ILL.search(f"{name} {_words(taint.value)}") or _ABOUT_HEALTH.search(name)
        if is_ill and taint.effect != "PreferNoSchedule":
            value = f"={taint.value}" if taint.value else ""
            yield Ailment(f"it has the taint {taint.key}{value}", taint)


def _words(name: str) -> str:
    return " ".join(_WORD.findall(name)).lower()
