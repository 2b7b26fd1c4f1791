"""One thin way to call the API server, with dicts: the generated models refuse valid pods."""

import asyncio
import copy
import itertools
import json
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

import aiohttp
from kubernetes.aio import client as kubernetes_client

from trainshed_operator.api import names
from trainshed_operator.kube.api import routes
from trainshed_operator.kube.api.call_limits import CallLimits
from trainshed_operator.kube.api.login import Login
from trainshed_operator.runtime import clock, own_metrics, watchdog

Body = dict[str, Any]

TIMEOUT_S = 15
PAGE_SIZE = 100  # nothing else runs while a page is parsed
THROTTLED_TRIES = 4
CALLS_AT_ONCE = 8  # of one job, so that a large one leaves most of the client to the others

USER_AGENT = "trainshed-operator"
DEFAULT_NAMESPACE = "trainshed-system"
# Compressing a list costs both ends more than sending it.
_HEADERS = {"User-Agent": USER_AGENT, "Accept-Encoding": "identity"}
_ROOTS = {names.PLURAL: f"/apis/{names.API_VERSION}", "leases": "/apis/coordination.k8s.io/v1"}
_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"


class ApiError(Exception):
    """A call failed. With `code` 0 there was no answer, so a write may or may not have landed."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message

    @property
    def is_outage(self) -> bool:
        """Whether the API server has failed, as opposed to refused."""
        return self.code in (0, 429) or self.code >= 500


class NotLeaderError(Exception):
    """No ApiError, since nothing may be concluded from it, and nothing tried again."""


def path(plural: str, namespace: str | None = None, name: str | None = None) -> str:
    root = _ROOTS.get(plural, "/api/v1")
    scope = f"/namespaces/{namespace}" if namespace else ""
    return f"{root}{scope}/{plural}" + (f"/{name}" if name else "")


def own_namespace() -> str:
    """Where the Lease and the master key are."""
    return os.environ.get("POD_NAMESPACE") or DEFAULT_NAMESPACE


class Client:
    def __init__(self) -> None:
        self._login = Login()
        self.configuration = self._login.configuration
        self._api: kubernetes_client.ApiClient | None = None
        self._limits = CallLimits()
        self._may_write: Callable[[], bool] = lambda: True
        self.server_date = ""  # the Date header of the latest answer

    def fenced(self, may_write: Callable[[], bool]) -> "Client":
        """One on the same connections, which asks `may_write` just before each write."""
        twin = copy.copy(self)
        twin._may_write, twin._limits = may_write, CallLimits()
        return twin

    async def log_in(self) -> None:
        """Load the credentials, or load them again because they have expired."""
        await self._login.load()
        if not self._api:
            self._api = kubernetes_client.ApiClient(self.configuration)
            self._api.default_headers |= _HEADERS

    async def open_session(self, **options: Any) -> aiohttp.ClientSession:
        """For the watches, which so log in as our own calls do."""
        await self.log_in()
        return await self._login.open_session(_HEADERS, **options)

    async def close(self) -> None:
        if self._api:
            await self._api.close()

    async def call(
        self,
        method: str,
        resource_path: str,
        body: Body | None = None,
        *,
        query: Mapping[str, str] | None = None,
        accept: str = "application/json",
    ) -> Body:
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Accept": accept, "Content-Type": content_type}
        for tries_left in reversed(range(THROTTLED_TRIES)):
            code, retry_after, data = await self._send(method, resource_path, body, query, headers)
            if code < 300:
                return _document(data)
            if code == 401 and tries_left == THROTTLED_TRIES - 1:
                await self.log_in()
            elif code == 429 and tries_left:
                await asyncio.sleep(
                    min(int(retry_after), TIMEOUT_S) if retry_after.isdigit() else 1
                )
            else:
                break
        raise ApiError(code, _message(data))

    async def find(self, method: str, resource_path: str, body: Body | None = None) -> Body | None:
        """A call on something that may not exist. None if it does not."""
        try:
            return await self.call(method, resource_path, body)
        except ApiError as error:
            if error.code == 404:
                return None
            raise

    async def create(self, resource_path: str, body: Body, **query: str) -> Body | None:
        """None if it exists already: our names are deterministic, so it is the same object."""
        try:
            strict = {"fieldValidation": "Strict"}
            async with self._limits.for_creating(routes.parse(resource_path).namespace):
                return await self.call("POST", resource_path, body, query=strict | query)
        except ApiError as error:
            if error.code == 409 and "already exists" in error.message:
                return None
            raise

    async def list(
        self, resource_path: str, query: Mapping[str, str], *, metadata_only: bool = False
    ) -> tuple[list[Body], str]:
        """Every item, and the resource version at which they were listed."""
        accept = _METADATA_ONLY if metadata_only else "application/json"
        items, paging = [], {"limit": str(PAGE_SIZE)}
        while True:
            page = await self.call("GET", resource_path, query={**query, **paging}, accept=accept)
            for item in page["items"] or []:
                item["metadata"].pop("managedFields", None)  # most of an item, and of no use to us
                items.append(item)
            if not page["metadata"].get("continue"):
                return items, page["metadata"]["resourceVersion"]
            paging["continue"] = page["metadata"]["continue"]

    async def _send(
        self,
        method: str,
        resource_path: str,
        body: Body | None,
        query: Mapping[str, str] | None,
        headers: Mapping[str, str],
    ) -> tuple[int, str, bytes]:
        assert self._api, "log in first"
        async with self._limits.for_call():
            _, url, headers, *_ = await self._api.param_serialize(
                method,
                resource_path,
                query_params=list((query or {}).items()),
                header_params=dict(headers),
                auth_settings=["BearerToken"],
            )
            if method != "GET" and not self._may_write():
                raise NotLeaderError
            code, sent_at = 0, clock.now()
            try:
                response = await self._api.call_api(
                    method, url, headers, body, _request_timeout=TIMEOUT_S
                )
                data = await response.read()
                code = response.status
            except (aiohttp.ClientError, OSError) as error:
                why = str(error) or type(error).__name__
                raise ApiError(0, f"no answer from the API server: {why}") from error
            finally:
                resource = routes.parse(resource_path).resource
                own_metrics.count_request(method, resource, code, clock.now() - sent_at)
                watchdog.reset()
        self.server_date = response.headers.get("Date", "")
        return code, response.headers.get("Retry-After", ""), data


async def serves(api: Client, plural: str, api_version: str = names.API_VERSION) -> bool:
    """Whether the cluster has such objects at all. To ask takes no right."""
    served = await api.find("GET", f"/apis/{api_version}")
    return served is not None and any(each["name"] == plural for each in served["resources"])


async def in_batches(calls: Iterable[Awaitable[Any]]) -> None:
    """Let every call finish before raising, so that none is still in flight in the next pass."""
    remaining, errors = iter(calls), []
    while batch := list(itertools.islice(remaining, CALLS_AT_ONCE)):
        outcomes = await asyncio.gather(*batch, return_exceptions=True)
        errors += [outcome for outcome in outcomes if isinstance(outcome, BaseException)]
    if errors:
        raise errors[0]


def _document(data: bytes) -> Body:
    try:
        document: Body = json.loads(data)
    except ValueError as error:
        raise ApiError(0, "the answer is not JSON: is a proxy in the way?") from error
    return document


def _message(data: bytes) -> str:
    try:
        return str(json.loads(data)["message"])
    except (ValueError, KeyError, TypeError):
        return data.decode(errors="replace").strip()[:500]
