"""Says in one line why a request failed."""

import json
import re
import ssl
from typing import Any

from trainshed_client.errors import ClusterError
from trainshed_operator.api import names

NO_ANSWER = 0
INVALID = (400, 413, 422)

_CEL_PREAMBLE = re.compile(r'^Invalid value: ("(object|array|string|integer|number)": )?')
# A refused patch is quoted with the whole object, the job's files and variables included.
_PATCHED_OBJECT = re.compile(r'patch: (Invalid value: )?"(?:[^"\\]|\\.)*": ')
_FOLLOW_UP = "some validation rules were not checked"


class ApiError(ClusterError):
    def __init__(
        self, message: str, code: int = NO_ANSWER, about_object: bool = False, reason: str = ""
    ) -> None:
        super().__init__(message)
        self.code = code
        self.reason = reason  # the Status's, which tells one 409 from another
        self.about_object = about_object  # and not about its kind, as a missing CRD is

    @property
    def is_retryable(self) -> bool:
        return self.code in (NO_ANSWER, 408, 410, 429) or self.code >= 500


def from_exception(server: str, error: BaseException) -> ApiError:
    while cause := error.__cause__ or error.__context__:
        if isinstance(error, OSError):
            break
        error = cause
    if isinstance(error, ssl.SSLCertVerificationError):
        why = f"its certificate is not trusted ({error.verify_message})"
    else:
        why = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return ApiError(f"cannot reach the cluster at {server}: {_one_line(why)}")


def from_response(server: str, path: str, code: int, body: bytes) -> ApiError:
    status = _status(body)
    message = _one_line(status.get("message") or body.decode(errors="replace")[:200])
    details = status.get("details") or {}
    if code == 401:
        message = f"the cluster at {server} does not accept your credentials: log in again"
    elif code == 403:
        message = message.partition(" is forbidden: ")[2] or message
        if not message.startswith("exceeded quota"):
            message = f"permission denied: {message}"
    elif code == 404 and names.GROUP in path and not details.get("name"):
        message = (
            f"trainshed is not installed in the cluster at {server}: it has no CRD"
            f" {names.PLURAL}.{names.GROUP}"
        )
    elif code == 422 and details.get("causes"):
        causes = [c for c in details["causes"] if _FOLLOW_UP not in c.get("message", "")]
        message = "; ".join(map(_cause, causes)) or message
    elif code == 400:
        message = message.partition(f" cannot be handled as a {names.KIND}: ")[2] or message
    elif code >= 500 or not status:
        message = f"the cluster at {server} answered {code}: {message}"
    message = _PATCHED_OBJECT.sub("", message)
    return ApiError(
        message, code, about_object=bool(details.get("name")), reason=status.get("reason", "")
    )


def _status(body: bytes) -> dict[str, Any]:
    try:
        document = json.loads(body)
    except ValueError:
        return {}
    return document if isinstance(document, dict) and document.get("kind") == "Status" else {}


def _cause(cause: dict[str, str]) -> str:
    message, field = _CEL_PREAMBLE.sub("", _one_line(cause.get("message", ""))), cause.get("field")
    return f"{field}: {message}" if field and field != "<nil>" else message


def _one_line(text: str) -> str:
    return " ".join(text.split())
