"""All that a namespace has been found to demand of a pod. What people wrote is never changed."""

import copy
import dataclasses
import enum
import re

from trainshed_operator.workers.manifests import disruption, security, template
from trainshed_operator.workers.manifests.template import Manifest
from trainshed_operator.workers.policies.bounds import Bounds

_RESTRICTED = 'violates PodSecurity "restricted:'
_ABOUT_USER = re.compile("security context constraint|runAsUser(?!=0)|runAsGroup|fsGroup")
_USER_RANGE = re.compile(r"runAsUser: [^,]*must be in the ranges: \[(\d{1,10}),")
_AUTOPILOT = re.compile("GKE Warden|safe-to-evict")
_ABOVE_MAXIMUM = re.compile(r"maximum \S+ usage per|exceeded quota: .*requested: \S*limits\.")
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class Autopilot(enum.IntEnum):
    """GKE Autopilot protects from scale-down no pod with a pod affinity, and no spot pod."""

    UNSEEN = 0
    NO_AFFINITY = 1  # it puts each protected pod on a node of its own anyway
    NO_PROTECTION = 2


@dataclasses.dataclass(frozen=True, kw_only=True)
class Demands:
    restricted: bool = False
    user: int | None = security.USER_ID  # None leaves the choice to the cluster
    autopilot: Autopilot = Autopilot.UNSEEN
    bounds: Bounds = dataclasses.field(default_factory=Bounds)

    def after(self, refusal: str, *, pods: int | None) -> "Demands":
        """With what a refusal teaches. They only ever tighten, so asking again comes to an end.

        `pods` is how many must fit a quota together, or None for one that takes what is left.
        """
        if _RESTRICTED in refusal:
            return dataclasses.replace(self, restricted=True)
        if _AUTOPILOT.search(refusal):
            return dataclasses.replace(self, autopilot=Autopilot(min(self.autopilot + 1, 2)))
        if _ABOUT_USER.search(refusal):
            named = _USER_RANGE.search(refusal) if self.user == security.USER_ID else None
            first = int(named[1]) if named else None
            return dataclasses.replace(self, user=None if first == self.user else first)
        return dataclasses.replace(self, bounds=self.bounds.after(refusal, pods=pods))

    def meet(self, pod: Manifest, written: Manifest, *, workers: int = 1) -> Manifest:
        """A copy of `pod`, changed only where the template `written` says nothing."""
        pod = copy.deepcopy(pod)
        if self.user != security.USER_ID:
            security.replace_user(pod, written, self.user)
        if self.restricted:
            pod = security.restrict_all(pod, self.user)
        if self.autopilot >= Autopilot.NO_AFFINITY:
            _drop_preferred_affinity(pod, written)
        if self.autopilot >= Autopilot.NO_PROTECTION:
            disruption.allow_scale_down(pod, written)
        self.bounds.meet(pod, written, workers)
        return pod


def explain(refusal: str) -> str:
    """One that no change could mend. It may quote a limit that the user never wrote."""
    if _ABOVE_MAXIMUM.search(refusal):
        return f"{refusal}; a pod's limit is at least what its workers request together"
    return refusal


def _drop_preferred_affinity(pod: Manifest, written: Manifest) -> None:
    affinity = template.peek(pod, "spec", "affinity")
    for kind in affinity.keys() & {"podAffinity", "podAntiAffinity"}:
        own = template.peek(written, "spec", "affinity", kind).get(_PREFERRED)
        rules = template.peek(affinity, kind) | {_PREFERRED: own}
        affinity[kind] = {key: terms for key, terms in rules.items() if terms}
        if not affinity[kind]:
            del affinity[kind]
