"""The pods of all jobs, kept as the controller's slim observations.

Watch events, lists and the answers to our own creates all feed it, in any order: the highest
resource version wins. A deleted pod stays as a tombstone for as long as its job counts on it, so
that the cause of its loss is not lost with it.
"""

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from trainshed_operator.api import names
from trainshed_operator.controller.core.observation import Pod
from trainshed_operator.workers.observing import pod_status

Body = Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class _Entry:
    version: int
    pod: Pod
    gone: bool


class PodCache:
    def __init__(self) -> None:
        # The namespace is part of the key, so a tenant cannot pass a pod off as another's.
        self._jobs: dict[tuple[str, str], dict[str, _Entry]] = {}

    def __iter__(self) -> Iterator[Pod]:
        """Those that still exist."""
        return (each.pod for job in self._jobs.values() for each in job.values() if not each.gone)

    def of_job(self, namespace: str, job_uid: str) -> dict[str, Pod]:
        return {name: entry.pod for name, entry in self._jobs.get((namespace, job_uid), {}).items()}

    def note(self, body: Body, *, gone: bool = False) -> str | None:
        """Take in a pod. Returns its job's UID if that job should look again."""
        metadata = body["metadata"]
        if (job_uid := job_uid_of(metadata, gone=gone)) is None:
            return None
        entries = self._jobs.setdefault((metadata["namespace"], job_uid), {})
        known, version = entries.get(metadata["name"]), int(metadata["resourceVersion"])
        if known and (
            known.gone or known.version > version or (known.version == version and not gone)
        ):
            return None
        pod = pod_status.observe(body)
        if known and known.pod.loss and known.pod.loss.is_sidecars and not pod.loss:
            pod = dataclasses.replace(pod, loss=known.pod.loss)  # it is only between two crashes
        entries[pod.name] = _Entry(version, pod_status.gone(pod) if gone else pod, gone)
        return job_uid if not known or known.pod != entries[pod.name].pod else None

    def versions(self, namespace: str | None) -> dict[str, int]:
        """The lowest with which each pod, by UID, could still be listed."""
        return {
            entry.pod.uid: entry.version + entry.gone
            for (where, _), entries in self._jobs.items()
            if namespace in (None, where)
            for entry in entries.values()
        }

    def find_stale(self, listed: Iterable[Body]) -> dict[tuple[str, str], set[str]]:
        """The names of the pods that are newer than we know, by namespace and job UID."""
        stale: dict[tuple[str, str], set[str]] = {}
        for metadata in (item["metadata"] for item in listed):
            if job_uid := job_uid_of(metadata):
                key = metadata["namespace"], job_uid
                known = self._jobs.get(key, {}).get(metadata["name"])
                if not known or not (
                    known.gone or known.version >= int(metadata["resourceVersion"])
                ):
                    stale.setdefault(key, set()).add(metadata["name"])
        return stale

    def keep_only(
        self, listed: Iterable[Body], list_version: str, namespace: str | None = None
    ) -> set[str]:
        """Bury the pods whose deletion was missed. Returns the UIDs of their jobs."""
        existing = {item["metadata"]["uid"] for item in listed}
        touched = set()
        for (where, job_uid), entries in self._jobs.items():
            if namespace not in (None, where):
                continue
            for name, entry in entries.items():
                missing = entry.pod.uid not in existing and entry.version <= int(list_version)
                if missing and not entry.gone:
                    entries[name] = _Entry(entry.version, pod_status.gone(entry.pod), gone=True)
                    touched.add(job_uid)
        return touched

    def drop_tombstones(self, namespace: str, job_uid: str, keep: Collection[str]) -> None:
        entries = self._jobs.get((namespace, job_uid), {})
        for name in [name for name, entry in entries.items() if entry.gone and name not in keep]:
            del entries[name]
        if not entries:
            self._jobs.pop((namespace, job_uid), None)

    def drop_orphaned_tombstones(self, job_uids: Collection[str]) -> None:
        for namespace, job_uid in list(self._jobs):
            if job_uid not in job_uids:
                self.drop_tombstones(namespace, job_uid, keep=())


def job_uid_of(metadata: Body, *, gone: bool = False) -> str | None:
    """None for a pod that only has the label, such as a copy made for debugging."""
    job_uid: str | None = metadata.get("labels", {}).get(names.JOB_UID_LABEL)
    owners = [owner["uid"] for owner in metadata.get("ownerReferences", [])]
    return job_uid if gone or job_uid in owners else None
