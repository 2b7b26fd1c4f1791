"""Runs a kubeconfig's `exec` plug-in.

The library's runner goes on without credentials if the plug-in fails. Unless standard output is a
terminal it also hides what the plug-in asks, so that a login by device code would hang in silence.
"""

import base64
import json
import os
import pathlib
import subprocess
import sys
import threading
from typing import Any

from trainshed_client.errors import ClusterError
from trainshed_client.kube.config import Entry

_CLUSTER_FIELDS = (
    *("server", "tls-server-name", "insecure-skip-tls-verify"),
    *("proxy-url", "certificate-authority-data"),
)
_EXTENSION = "client.authentication.k8s.io/exec"


def user(plugin: Entry, cluster: Entry) -> Entry:
    """What the plug-in gives, as a kubeconfig's user."""
    status = _run(plugin, cluster)
    if not status.get("clientCertificateData"):
        return {"token": status["token"]}
    return {
        "token": status.get("token"),
        "client-certificate-data": base64.b64encode(status["clientCertificateData"].encode()),
        "client-key-data": base64.b64encode(status["clientKeyData"].encode()),
    }


def _run(plugin: Entry, cluster: Entry) -> dict[str, Any]:
    command = plugin["command"]
    interactive = (
        plugin.get("interactiveMode") != "Never"
        and bool(sys.stdin and sys.stdin.isatty())
        and threading.current_thread() is threading.main_thread()
    )
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = _cluster_info(cluster)
    request = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
    variables = {item["name"]: str(item.get("value") or "") for item in plugin.get("env") or []}
    try:
        done = subprocess.run(
            [command, *map(str, plugin.get("args") or [])],
            env=os.environ | variables | {"KUBERNETES_EXEC_INFO": json.dumps(request)},
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,  # its stderr stays ours: it may show a link, and wait
        )
    except OSError as error:
        said = f"{error.strerror}. {plugin.get('installHint') or ''}"
        raise _error(command, "cannot be run", said) from None
    if done.returncode:
        raise _error(command, f"failed with exit code {done.returncode}")
    try:
        return dict(json.loads(done.stdout)["status"])
    except (ValueError, KeyError, TypeError):
        raise _error(command, "did not print an ExecCredential") from None


def _cluster_info(cluster: Entry) -> Entry:
    info = {field: cluster[field] for field in _CLUSTER_FIELDS if field in cluster}
    if path := cluster.get("certificate-authority"):
        authority = base64.b64encode(pathlib.Path(path).read_bytes()).decode()
        info.setdefault("certificate-authority-data", authority)
    for extension in cluster.get("extensions") or []:
        if extension["name"] == _EXTENSION:
            info["config"] = extension["extension"]
    return info


def _error(command: str, what: str, said: str = "") -> ClusterError:
    detail = " ".join(said.split())[-500:]
    return ClusterError(f"the credential plug-in {command} {what}{': ' * bool(detail)}{detail}")
