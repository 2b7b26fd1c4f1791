"""Frees the quota of jobs that were deleted while no operator was watching.

Kueue keeps such a job's pods, and its quota, for replacements that will never come. A finalizer on
the TrainJob would prevent that, but would block its deletion once the operator is uninstalled.
"""

import asyncio
import logging
from collections.abc import Sequence

from trainshed_operator.api import names
from trainshed_operator.kube.api import client
from trainshed_operator.kube.api.client import ApiError
from trainshed_operator.kube.gangs.group_api import GroupApi
from trainshed_operator.kube.services import Services
from trainshed_operator.workers.observing import pod_status

logger = logging.getLogger(__name__)

INTERVAL_S = 60


async def release_forever(services: Services, namespaces: Sequence[str | None]) -> None:
    """A list of 10,000 pods takes the API server seconds, so it is made only if one may be held."""
    finalizers = {scheduler.finalizer for scheduler in services.schedulers}
    # The cache leaves out pods that have lost their owner, so only a list can rule those out.
    in_doubt = dict.fromkeys(namespaces, True)
    while True:
        cached = any(finalizers.intersection(pod.finalizers) for pod in services.pods)
        for namespace in namespaces:
            try:
                if cached or in_doubt[namespace]:
                    in_doubt[namespace] = await _release(services, namespace)
            except ApiError as error:  # if it lasts, the watches have it too, and health reports it
                logger.debug("cannot look for the queued groups of deleted jobs: %s", error)
        await asyncio.sleep(INTERVAL_S)


async def _release(services: Services, scope: str | None) -> bool:
    """Returns whether any pod has its scheduler's finalizer."""
    api = services.client
    schedulers = {scheduler.name: scheduler for scheduler in services.schedulers}
    pods, _ = await api.list(
        client.path("pods", scope), {"labelSelector": names.JOB_UID_LABEL}, metadata_only=True
    )
    held = [
        (pod, scheduler, name)
        for pod in (item["metadata"] for item in pods)
        for scheduler, name in pod_status.groups(pod)
        if scheduler in schedulers and schedulers[scheduler].finalizer in pod.get("finalizers", [])
    ]
    if not any("deletionTimestamp" in pod for pod, _, _ in held):
        return bool(held)
    # Listed second, so that every listed pod's job is in it unless it has been deleted.
    jobs, _ = await api.list(client.path(names.PLURAL, scope), {}, metadata_only=True)
    living = {job["metadata"]["uid"] for job in jobs if "deletionTimestamp" not in job["metadata"]}
    orphans = {
        (pod["namespace"], scheduler, name)
        for pod, scheduler, name in held
        if "deletionTimestamp" in pod and pod["labels"][names.JOB_UID_LABEL] not in living
    }
    for namespace, scheduler, name in sorted(orphans):
        try:
            await GroupApi(api, schedulers[scheduler], namespace).delete(name)
        except ApiError as error:
            logger.warning("cannot release %s/%s, whose job is gone: %s", namespace, name, error)
    return True
