"""Runs a command in a container, as `kubectl exec` does."""

import contextlib
import dataclasses
import json
import urllib.parse
from collections.abc import Sequence

import websocket
from kubernetes.stream import ws_client

from trainshed_client.errors import ClusterError
from trainshed_client.kube import api, api_errors, login
from trainshed_client.kube.feed import Feed


@dataclasses.dataclass(frozen=True)
class Result:
    stdout: bytes
    stderr: bytes
    failure: str  # empty if the command ran and exited with 0


def run(
    cluster: api.Api, namespace: str, pod: str, container: str, command: Sequence[str]
) -> Result:
    server, session = cluster.target.server, cluster.session()
    if any(name.startswith("Impersonate-") for name, _ in session.headers):
        # The library would drop these headers, and act as the user behind them.
        raise ClusterError("pods/exec cannot impersonate: use a context whose user has no `as`")
    if (session.client.configuration.proxy or "").startswith("https:"):
        raise ClusterError("pods/exec works only through a proxy whose own URL is http://")
    query = {"container": container, "command": command, "stdout": "true", "stderr": "true"}
    where = api.path("pods", namespace, pod, "exec")
    url = f"{server}{where}?{urllib.parse.urlencode(query, doseq=True)}"
    with Feed(cluster) as feed:  # in a thread, since the library's handshake has no timeout
        feed.start(lambda: feed.put(_exchange(session, server, where, url)))
        result = feed.take(api.CONNECT_TIMEOUT_S + api.ANSWER_TIMEOUT_S)
    if not isinstance(result, Result):
        raise api_errors.from_exception(server, TimeoutError("timed out"))
    return result


def _exchange(session: login.Session, server: str, where: str, url: str) -> Result:
    """Not by `kubernetes.stream.stream`, which patches a client that other threads are using."""
    settings, url = session.client.configuration, ws_client.get_websocket_url(url)
    try:
        link = ws_client.WSClient(settings, url, dict(session.headers), False, binary=True)
        with contextlib.closing(link):
            link.run_forever(api.ANSWER_TIMEOUT_S)
        status = link.read_channel(ws_client.ERROR_CHANNEL)
        outcome = json.loads(status or '{"message": "it gave no exit code"}')
    except websocket.WebSocketBadStatusException as error:
        body = bytes(error.resp_body or b"")
        raise api_errors.from_response(server, where, error.status_code, body) from None
    except (websocket.WebSocketException, OSError, ValueError) as error:
        raise api_errors.from_exception(server, error) from None
    failure = "" if outcome.get("status") == "Success" else outcome.get("message", "it failed")
    return Result(link.read_stdout(0), link.read_stderr(0), failure)
