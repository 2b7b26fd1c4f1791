"""A plug-in that posts JSON to a URL when a job finishes, fails or is aborted.

It posts from within the hook, and the hook stays owed in the status until it has returned. So a
leader that dies meanwhile leaves the post to the next, and the receiver may see it twice.
"""

import asyncio
import datetime
import html
import logging
import os
import urllib.parse
from typing import Any

import aiohttp

from trainshed_operator.api.job import TrainJob
from trainshed_operator.api.status import TERMINAL_STATES, State
from trainshed_operator.callbacks.interfaces import ControllerCallback

logger = logging.getLogger(__name__)

URL_VARIABLE = "TRAINSHED_WEBHOOK_URL"
TOKEN_VARIABLE = "TRAINSHED_WEBHOOK_TOKEN"
TIMEOUT_S = 5.0
PAUSES_S = (1.0, 2.0, 4.0, 8.0, 16.0)

_WORTH_RETRYING = (408, 425, 429)
_STATUS_FIELDS = (
    *("state", "reason", "message", "attempt", "workers", "startTime", "completionTime"),
    *("failures", "lastFailure", "metrics", "runPath", "checkpoint", "bestCheckpoint"),
    "progress",
)


class Webhook(ControllerCallback):
    slowest_hook_s = (len(PAUSES_S) + 1) * TIMEOUT_S + sum(PAUSES_S)

    @classmethod
    def check_settings(cls) -> None:
        """Neither value is ever quoted: the URL of a chat's webhook is its password."""
        if not (url := _setting(URL_VARIABLE)):
            raise ValueError(f"set {URL_VARIABLE} in the operator's environment")
        if not _is_http_url(url):
            raise ValueError(f"{URL_VARIABLE} is not an http:// or https:// URL")
        token = _setting(TOKEN_VARIABLE)
        if not (token.isascii() and token.isprintable()):
            raise ValueError(f"{TOKEN_VARIABLE} must be one line of ASCII")
        if token and urllib.parse.urlsplit(url).username is not None:
            raise ValueError(f"set either {TOKEN_VARIABLE} or a user in {URL_VARIABLE}")

    def after_controller_state_update(self, previous_state: State, current_state: State) -> None:
        if current_state not in TERMINAL_STATES or current_state is previous_state:
            return
        if problem := asyncio.run(_deliver(_message(self.job))):
            job = self.job
            logger.error("%s/%s: the webhook was not told: %s", job.namespace, job.name, problem)


def _message(job: TrainJob) -> dict[str, Any]:
    status = job.status.to_json()
    ended = job.status.completion_time or datetime.datetime.now(datetime.UTC)
    text = f"TrainJob {job.namespace}/{job.name} is {job.status.state}: {job.status.message}"
    return {
        "id": job.uid,  # a job ends once
        # Chat services show this, and would take a tenant's <...> for a link or a mention.
        "text": html.escape(text, quote=False),
        "namespace": job.namespace,
        "name": job.name,
        "labels": dict(job.labels),
        "goodput": job.status.goodput and job.status.goodput.ratio(ended),
        **{field: status[field] for field in _STATUS_FIELDS if field in status},
    }


async def _deliver(message: dict[str, Any]) -> str | None:
    """What went wrong in the end, if it was not delivered."""
    headers = {"Idempotency-Key": message["id"]}
    if token := _setting(TOKEN_VARIABLE):
        headers["Authorization"] = f"Bearer {token}"
    timeout = aiohttp.ClientTimeout(total=TIMEOUT_S)
    async with aiohttp.ClientSession(headers=headers, timeout=timeout, trust_env=True) as session:
        problem, retry = await _post(session, message)
        for pause in PAUSES_S:
            if not retry:
                return problem
            await asyncio.sleep(pause)
            problem, retry = await _post(session, message)
    return problem and f"{problem}, at the last of {len(PAUSES_S) + 1} tries"


async def _post(session: aiohttp.ClientSession, message: dict[str, Any]) -> tuple[str | None, bool]:
    """What went wrong, and whether to try again."""
    try:
        # A redirect would turn the POST into a GET, and drop the message without an error.
        request = session.post(_setting(URL_VARIABLE), json=message, allow_redirects=False)
        async with request as response:
            code = response.status
    except Exception as error:  # only its type: the text of most holds the URL or its host
        return type(error).__name__, True
    if 200 <= code < 300:
        return None, False
    return f"it answered {code}", code >= 500 or code in _WORTH_RETRYING


def _setting(name: str) -> str:
    return os.environ.get(name, "").strip()  # a Secret made from a file ends in a newline


def _is_http_url(text: str) -> bool:
    try:
        url = urllib.parse.urlsplit(text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False
