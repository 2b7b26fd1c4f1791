"""A container's termination message: often the end of its log, in which nothing is masked."""

import re
from collections.abc import Mapping
from typing import Any

from trainshed.protocol import redaction
from trainshed_operator.workers.manifests import secret_sources

Body = Mapping[str, Any]

# The agent's own termination messages, which hold no secret.
_AGENT_MESSAGE = re.compile(
    "trainshed needs Python|the trainshed agent cannot|processes of the last attempt were alive"
)
# The job's key, but not a digest or a container's id.
_KEY = re.compile(r"(?<![:/\w])[0-9a-f]{64}\b")
_WITHHELD = "its message may show a Secret: see kubectl describe pod, and the pod's log"


def read(pod_spec: Body, ended: Body) -> str:
    message = str(ended.get("message", "")).strip()
    if message and secret_sources.are_used(pod_spec):
        last_line = message.rpartition("\n")[2]
        message = last_line if _AGENT_MESSAGE.match(last_line) else _WITHHELD
    return redaction.printable(redaction.without_credentials(_KEY.sub("***", message)))
