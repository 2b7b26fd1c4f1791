"""Requests and streams to the API server. One `Api` serves any number of threads."""

import contextlib
import json
import threading
import time
import urllib.parse
from collections.abc import Iterator, Mapping
from typing import Any

import urllib3
from kubernetes.client.exceptions import ApiException

from trainshed_client.kube import api_errors, login
from trainshed_client.kube.config import Target
from trainshed_operator.api import names

Body = dict[str, Any]
Query = Mapping[str, str]

CONNECT_TIMEOUT_S = 5.0
ANSWER_TIMEOUT_S = 20.0

_PAGE_SIZE = 500
_READ_BYTES = 64 << 10
_TRIES, _BUSY_PAUSE_S = 3, 1.0
_NETWORK_ERRORS = (urllib3.exceptions.HTTPError, OSError, ApiException)
_ROOTS = {
    names.PLURAL: f"/apis/{names.API_VERSION}",
    "jobs": "/apis/batch/v1",
    "controllerrevisions": "/apis/apps/v1",
}


def path(plural: str, namespace: str | None, *rest: str) -> str:
    root = _ROOTS.get(plural, "/api/v1")
    parts = [*(["namespaces", namespace] if namespace else []), plural, *rest]
    return "/".join([root, *(urllib.parse.quote(part, safe="") for part in parts)])


class Stream:
    """A response that is read as it comes."""

    def __init__(self, server: str, response: urllib3.BaseHTTPResponse) -> None:
        self._server, self._response = server, response

    def chunks(self) -> Iterator[bytes]:
        try:
            while chunk := self._response.read1(_READ_BYTES):
                yield chunk
        except _NETWORK_ERRORS as error:
            raise api_errors.from_exception(self._server, error) from None

    def lines(self) -> Iterator[bytes]:
        """Each with its newline, which only the last can lack."""
        pending: list[bytes] = []
        for chunk in self.chunks():
            *ended, rest = chunk.split(b"\n")
            for end in ended:
                yield b"".join([*pending, end, b"\n"])
                pending.clear()
            pending.append(rest)
        if last := b"".join(pending):
            yield last

    def interrupt(self) -> None:
        """Wake the thread that reads it."""
        with contextlib.suppress(OSError, ValueError, RuntimeError):  # it has ended already
            self._response.shutdown()

    def close(self) -> None:
        self._response.close()


class Api:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.has_answered = False
        self._lock = threading.Lock()
        self._session: login.Session | None = None

    def call(
        self, method: str, where: str, body: Body | None = None, query: Query | None = None
    ) -> Body:
        with contextlib.closing(self._open(method, where, body, query, ANSWER_TIMEOUT_S)) as stream:
            data = b"".join(stream.chunks())
        try:
            answer = json.loads(data)
        except ValueError:
            answer = None
        if not (isinstance(answer, dict) and isinstance(answer.get("metadata"), dict)):
            raise api_errors.ApiError(f"{self.target.server} is not a Kubernetes API")
        self.has_answered = True
        return answer

    def items(self, where: str, query: Query | None = None) -> tuple[list[Body], str]:
        """All of a collection, and the resource version to watch it from."""
        found: list[Body] = []
        paging = {**(query or {}), "limit": str(_PAGE_SIZE)}
        while True:
            page = self.call("GET", where, query=paging)
            found += page["items"] or []
            if not page["metadata"].get("continue"):
                return found, page["metadata"]["resourceVersion"]
            paging["continue"] = page["metadata"]["continue"]

    def stream(self, where: str, query: Query, silence_s: float) -> Stream:
        return self._open("GET", where, None, query, silence_s)

    def session(self, refused: login.Session | None = None) -> login.Session:
        with self._lock:
            if self._session is None or self._session is refused:
                self._session = login.log_in(self.target, renew=refused is not None)
            return self._session

    def _open(
        self, method: str, where: str, body: Body | None, query: Query | None, silence_s: float
    ) -> Stream:
        server = self.target.server
        url = f"{server}{where}?{urllib.parse.urlencode(query or {})}"
        json.dumps(body, allow_nan=False)  # the library would send NaN, which is not JSON
        refused = None
        for tries_left in reversed(range(_TRIES)):
            used = self.session(refused)
            response = self._send(used, method, url, body, silence_s)
            with contextlib.ExitStack() as unless_returned:
                stream = unless_returned.enter_context(contextlib.closing(Stream(server, response)))
                if response.status < 300:
                    unless_returned.pop_all()
                    return stream
                said = b"".join(stream.chunks())
            error = api_errors.from_response(server, where, response.status, said)
            # We send no resourceVersion, so a conflict is a lost race for a quota's counter.
            is_busy = error.code == 429 or error.reason == "Conflict"
            if error.code == 401 and not refused:
                refused = used
            elif is_busy and tries_left:
                time.sleep(_BUSY_PAUSE_S)
            else:
                break
        raise error

    def _send(
        self, session: login.Session, method: str, url: str, body: Body | None, silence_s: float
    ) -> urllib3.BaseHTTPResponse:
        headers = urllib3.HTTPHeaderDict(session.headers)
        headers["User-Agent"] = "trainshed"
        headers["Accept"] = "application/json, */*"
        headers["Content-Type"] = f"application/{'merge-patch+' * (method == 'PATCH')}json"
        timeouts = (CONNECT_TIMEOUT_S, silence_s)
        try:
            answer = session.client.call_api(method, url, headers, body, _request_timeout=timeouts)
        except _NETWORK_ERRORS as error:
            if isinstance(error, ApiException):  # TLS failed, as it may for an expired certificate
                with self._lock:
                    self._session = None
            raise api_errors.from_exception(self.target.server, error) from None
        response: urllib3.BaseHTTPResponse = answer.response
        return response
