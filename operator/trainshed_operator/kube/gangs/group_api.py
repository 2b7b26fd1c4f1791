"""Calls on the objects that queues and gang schedulers keep for groups of pods."""

from trainshed_operator.callbacks.schedulers import SchedulerCallback
from trainshed_operator.kube.api.client import ApiError, Body, Client, serves


class GroupApi:
    """One scheduler's, in one namespace. It may be installed or upgraded at any time."""

    def __init__(self, api: Client, scheduler: type[SchedulerCallback], namespace: str) -> None:
        self._api, self._scheduler, self._namespace = api, scheduler, namespace
        self._version: str | None = None

    async def is_served(self) -> bool:
        scheduler = self._scheduler
        for version in scheduler.versions:
            if await serves(self._api, scheduler.plural, f"{scheduler.api_group}/{version}"):
                self._version = version
                return True
        self._version = None
        return False

    async def get(self, name: str) -> Body | None:
        return await self._find("GET", name)

    async def delete(self, name: str) -> None:
        await self._find("DELETE", name)

    async def patch(self, name: str, body: Body, subresource: str = "") -> bool:
        """Whether it exists."""
        return await self._find("PATCH", name + subresource, body) is not None

    async def create(self, metadata: Body, spec: Body) -> None:
        scheduler = self._scheduler
        if not self._version and not await self.is_served():
            raise ApiError(404, f"{scheduler.plural}.{scheduler.api_group} is not served")
        kind = {"apiVersion": f"{scheduler.api_group}/{self._version}", "kind": scheduler.kind}
        await self._api.create(self._path(), kind | {"metadata": metadata, "spec": spec})

    async def _find(self, method: str, name: str, body: Body | None = None) -> Body | None:
        if not self._version and not await self.is_served():
            return None
        found = await self._api.find(method, f"{self._path()}/{name}", body)
        if found is None:
            self._version = None  # it may be the version that is gone
        return found

    def _path(self) -> str:
        root = f"/apis/{self._scheduler.api_group}/{self._version}"
        return f"{root}/namespaces/{self._namespace}/{self._scheduler.plural}"
