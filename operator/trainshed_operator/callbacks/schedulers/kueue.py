"""Kueue, through its plain pod groups: it makes a Workload of the pods, and lifts their gates."""

import json
import zlib
from collections.abc import Mapping

from trainshed_operator.api import names
from trainshed_operator.api.status import State
from trainshed_operator.callbacks.schedulers import base
from trainshed_operator.callbacks.schedulers.base import Manifest, SchedulerCallback
from trainshed_operator.controller.core.reasons import Reason
from trainshed_operator.controller.core.verdict import Verdict

_PREFIX = "kueue.x-k8s.io"
QUEUE = names.QUEUE_LABEL
_PRIORITY = f"{_PREFIX}/priority-class"
_GROUP = f"{_PREFIX}/pod-group-name"
_JOB_UID = f"{_PREFIX}/job-uid"
_GATE = f"{_PREFIX}/admission"
_LABELS = (QUEUE, _PRIORITY, f"{_PREFIX}/max-exec-time-seconds")
_ANNOTATION_PREFIXES = (f"{_PREFIX}/podset-", f"provreq.{_PREFIX}/")
_REQUIRED_TOPOLOGY = (
    f"{_PREFIX}/podset-required-topology",
    f"{_PREFIX}/podset-slice-required-topology",
    f"{_PREFIX}/podset-slice-required-topology-constraints",
)
# The reason of an eviction begins so if Kueue, and not a person, has deactivated the Workload.
_GIVEN_UP = "DeactivatedDueTo"
_REASONS = {
    "MaximumExecutionTimeExceeded": Reason.DEADLINE_EXCEEDED,
    "RequeuingLimitExceeded": Reason.START_TIMEOUT,
}


class KueueCallback(SchedulerCallback):
    name = "kueue"
    title = "Kueue"
    api_group = _PREFIX
    versions = ("v1beta2", "v1beta1")
    kind = "Workload"
    plural = "workloads"

    exact_count = True
    finalizer = f"{_PREFIX}/managed"

    def is_asked_for(self, gang_scheduler: str) -> bool:
        return self.setting(QUEUE) is not None

    def terms(self) -> Mapping[str, str]:
        return self._labels() | self._annotations()

    def conflict(self) -> str | None:
        wants_more = self.job.spec.scaling_config.spare_pods or self.min_pods != self.bounds.most
        if wants_more and (key := self._required_topology()):
            return (
                "Kueue admits spares and an elastic job's further pods one by one, and would not"
                f" hold them to {key}: use {_PREFIX}/podset-preferred-topology, or"
                " scalingConfig.numWorkers with no sparePods"
            )
        return self.own_group(_GROUP)

    def group_name(self) -> str:
        """Kueue chose a flavor for the old node selector, so a callback's new one queues anew."""
        pods = self.job.status.controller.pods
        if not (pods.label_selector or pods.requeues):
            return super().group_name()
        parts = [pods.revision, pods.label_selector, *([pods.requeues] if pods.requeues else [])]
        made_from = json.dumps(parts, sort_keys=True)
        return f"{self.job.child_prefix}-{zlib.crc32(made_from.encode()):08x}"

    def pod_metadata(self, slot: int | None) -> Mapping[str, Mapping[str, str]]:
        pods = self.job.status.controller.pods
        count = pods.group_size or pods.count or self.min_pods
        metadata = self._member_of(self.group_name(), count)
        # Ranks follow slots, so topology-aware scheduling keeps neighbouring ranks together.
        if slot is not None and slot < count:
            metadata["labels"][f"{_PREFIX}/pod-group-pod-index"] = str(slot)
        return metadata

    def lone_metadata(self, group_name: str) -> Mapping[str, Mapping[str, str]]:
        return self._member_of(group_name, 1)

    def takes_lone_pods(self) -> bool:
        return self._required_topology() is None

    def group_metadata(self) -> Manifest:
        """Kueue names a Workload's job by this UID, but knows of none for a group of pods."""
        return {"labels": {_JOB_UID: self.job.uid, names.JOB_NAME_LABEL: self.job.name}}

    def final_status(self, group: Manifest, now: str) -> Manifest | None:
        """Kueue itself would call any group a success once its pods have ended."""
        if base.condition(group, "Finished"):
            return None
        outcome = self.job.status.controller.ending
        finished = {
            "type": "Finished",
            "status": "True",
            "reason": "Succeeded" if outcome is State.FINISHED else "Failed",
            "message": f"TrainJob {self.job.name} is {outcome}",
            "lastTransitionTime": now,
        }
        return {"conditions": [*(base.look_up(group, "status", "conditions") or []), finished]}

    def check_pod(self, pod: Manifest) -> str | None:
        if {"name": _GATE} in pod["spec"].get("schedulingGates", []):
            return None
        return (
            f"Kueue does not manage the pods of namespace {self.job.namespace}, so they would run"
            ' without quota: its configuration needs "pod" in integrations.frameworks, and this'
            " namespace in managedJobsNamespaceSelector"
        )

    def explain(self, group: Manifest | None) -> str | None:
        if group is None:
            waiting = f"waiting for Kueue to make Workload {self.group_name()}"
            if priority := self.setting(_PRIORITY):
                waiting += f", which it does only if the WorkloadPriorityClass {priority} exists"
            return waiting
        workload = f"Workload {group['metadata']['name']}"
        evicted = base.condition(group, "Evicted")
        if finished := base.condition(group, "Finished"):
            return base.because(f"Kueue has ended {workload}", finished)
        if base.look_up(group, "spec", "active") is False:
            return base.because(f"Kueue's {workload} is deactivated", evicted)
        if base.condition(group, "Admitted") and not evicted:
            return None
        queue = base.look_up(group, "spec", "queueName")
        waiting = f"waiting in Kueue's queue {queue}" if queue else f"waiting for a label {QUEUE}"
        if base.condition(group, "QuotaReserved") and not evicted:
            checks = base.look_up(group, "status", "admissionChecks") or []
            check = next((check for check in checks if check.get("state") != "Ready"), None)
            what = f"admission check {check['name']}" if check else "admission"
            return base.because(f"{waiting}, with quota reserved, for {what}", check)
        return base.because(waiting, base.condition(group, "QuotaReserved", "False") or evicted)

    def verdict(self, group: Manifest) -> Verdict:
        evicted = base.condition(group, "Evicted")
        refused = base.condition(group, "QuotaReserved", "False")
        # A Workload holds its first pod's spec for life.
        pod_sets = base.look_up(group, "spec", "podSets") or [{}]
        known = _kept_off(pod_sets[0].get("template"))
        ours = known - _kept_off(self.job.spec.pod_template)
        # Kueue finds a substitute for a lost node by itself, and keeps the quota meanwhile.
        avoided = {n.name for n in self.job.status.avoided_nodes or () if n.strict and not n.lost}
        assignments = base.look_up(group, "status", "admission", "podSetAssignments") or []
        pinned = any("topologyAssignment" in assignment for assignment in assignments)
        return Verdict(
            unadmitted=bool(evicted or refused),
            misplaced=pinned and not avoided <= known,
            cramped=bool(ours and refused and 'topology "' in refused.get("message", "")),
            failure=self._failure(group),
        )

    def is_spent(self, group: Manifest) -> bool:
        return base.condition(group, "Finished") is not None and not self._failure(group)

    def _failure(self, group: Manifest) -> tuple[str, str] | None:
        """A new Workload would fail in the same way, or evade the administrator's limit."""
        finished, evicted = base.condition(group, "Finished"), base.condition(group, "Evicted")
        inactive = base.look_up(group, "spec", "active") is False
        if finished and finished.get("reason") == "FailedToStart":
            reason = "FailedToStart"
        elif inactive and evicted and evicted.get("reason", "").startswith(_GIVEN_UP):
            reason = _REASONS.get(evicted["reason"].removeprefix(_GIVEN_UP), "Deactivated")
        else:
            return None
        return reason, str(self.explain(group))

    def _member_of(self, group_name: str, count: int) -> dict[str, dict[str, str]]:
        return {
            "labels": self._labels() | {_GROUP: group_name, _JOB_UID: self.job.uid},
            "annotations": {
                **self._annotations(),
                f"{_PREFIX}/pod-group-total-count": str(count),
                # Kueue's own hash covers affinities, which differ in a replacement that avoids a
                # node. It would take that for another role, and delete the Workload.
                f"{_PREFIX}/role-hash": "trainer",
            },
        }

    def _labels(self) -> dict[str, str]:
        return {key: value for key in _LABELS if (value := self.setting(key))}

    def _annotations(self) -> dict[str, str]:
        """The TrainJob's. Those of its template are on the pods already."""
        pods = self.job.status.controller.pods
        if pods.revision and pods.agent is None:  # the first release queued these without them
            return {}
        written = self.job.annotations.items()
        return {key: value for key, value in written if key.startswith(_ANNOTATION_PREFIXES)}

    def _required_topology(self) -> str | None:
        return next(filter(self.setting, _REQUIRED_TOPOLOGY), None)


def _kept_off(pod: Manifest | None) -> set[str]:
    affinity = ("affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
    terms = base.look_up(pod, "spec", *affinity, "nodeSelectorTerms") or ()
    fields = (field for term in terms for field in term.get("matchFields") or ())
    return {node for field in fields if field["operator"] == "NotIn" for node in field["values"]}
