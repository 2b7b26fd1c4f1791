"""Keeps one ConfigMap for each namespace and version of the agent, while any job names it.

A copy for each job would take a quarter of a megabyte of etcd for as long as the job is kept.
"""

import asyncio
import dataclasses
import logging
import math
from collections.abc import Callable

from trainshed_operator.kube.api import client
from trainshed_operator.kube.api.client import ApiError, Client
from trainshed_operator.runtime import clock
from trainshed_operator.workers.manifests import assets, pod_manifest, pod_revision

logger = logging.getLogger(__name__)

Key = tuple[str, str]  # a namespace, and the hash of an agent

TRUSTED_FOR_S = 10  # anyone in the namespace may delete it
CLEAN_UP_INTERVAL_S = 1


@dataclasses.dataclass
class _Entry:
    lock: asyncio.Lock = dataclasses.field(default_factory=asyncio.Lock)
    made_at: float = -math.inf


class AgentConfigMaps:
    def __init__(self) -> None:
        self._entries: dict[Key, _Entry] = {}

    async def ensure(self, api: Client, namespace: str, agent: str) -> None:
        """The job's stored status must name the agent already, or it may be deleted again."""
        entry = self._entries.setdefault((namespace, agent), _Entry())
        async with entry.lock:
            if clock.now() - entry.made_at > TRUSTED_FOR_S:
                if not await _exists(api, namespace, agent):
                    await _create(api, namespace, agent)
                entry.made_at = clock.now()

    async def clean_up_forever(self, api: Client, in_use: Callable[[], set[Key]]) -> None:
        while True:
            await self.clean_up(api, in_use)
            await asyncio.sleep(CLEAN_UP_INTERVAL_S)

    async def clean_up(self, api: Client, in_use: Callable[[], set[Key]]) -> None:
        used = in_use()
        self._entries |= {key: _Entry() for key in used - self._entries.keys()}
        for key in self._entries.keys() - used:
            entry = self._entries[key]
            async with entry.lock:
                if key not in in_use():
                    entry.made_at = -math.inf
                    # A job that came during the call waits for this entry's lock.
                    if await _delete(api, *key) and key not in in_use():
                        del self._entries[key]


def _path(namespace: str, agent: str) -> str:
    return client.path("configmaps", namespace, pod_manifest.agent_config_map_name(agent))


async def _exists(api: Client, namespace: str, agent: str) -> bool:
    """We may not read ConfigMaps, and a quota counts or refuses even the creation of a twin."""
    try:
        await api.call("DELETE", _path(namespace, agent), query={"dryRun": "All"})
    except ApiError as error:
        if error.is_outage:
            raise
        return False
    return True


async def _create(api: Client, namespace: str, agent: str) -> None:
    made = await api.create(client.path("configmaps", namespace), assets.agent_config_map(agent))
    if made and agent != pod_revision.agent_hash():
        logger.warning("%s: agent %s was missing, so its jobs get this version's", namespace, agent)


async def _delete(api: Client, namespace: str, agent: str) -> bool:
    """False if it is worth another try."""
    try:
        await api.find("DELETE", _path(namespace, agent))
    except ApiError as error:
        if error.is_outage:
            return False
        logger.warning("%s: cannot delete an unused agent's ConfigMap: %s", namespace, error)
    return True
