"""Whether a node's kubelet has missed its heartbeat: half a minute before Kubernetes says so."""

import datetime
import email.utils

from trainshed_operator.kube.api import client
from trainshed_operator.kube.api.api_health import ApiHealth
from trainshed_operator.kube.api.client import ApiError, Body, Client
from trainshed_operator.runtime import clock

FRESH_FOR = datetime.timedelta(seconds=1)

# Of a lease's duration, which is 40 s by default.
_RENEWAL_FRACTION = 1 / 4  # a kubelet renews every 10 s
_SILENT_FRACTION = 3 / 8  # and we allow it 15 s
_AGE_ERROR_S = 2  # both of its times are in whole seconds, and the answer takes a while
_ASK_AGAIN_IF_DENIED_S = 60


class NodeLeases:
    def __init__(self, api: Client, api_health: ApiHealth) -> None:
        self._api, self._api_health = api, api_health
        self._answers: dict[str, tuple[float, bool]] = {}
        self._denied_until = 0.0

    async def is_silent(self, node: str) -> bool:
        now, fresh_for = clock.now(), FRESH_FOR.total_seconds()
        self._answers = {n: a for n, a in self._answers.items() if now - a[0] < fresh_for}
        if answer := self._answers.get(node):
            return answer[1]
        silent = now >= self._denied_until and await self._ask(node)
        self._answers[node] = now, silent
        return silent

    async def _ask(self, node: str) -> bool:
        """A read that fails says nothing about the node."""
        try:
            lease = await self._api.call("GET", client.path("leases", "kube-node-lease", node))
            age = _age(lease, self._api.server_date)
            duration: int = lease["spec"]["leaseDurationSeconds"]
        except ApiError as error:
            if error.code == 403:
                self._denied_until = clock.now() + _ASK_AGAIN_IF_DENIED_S
            return False
        except (KeyError, ValueError):
            return False
        if self._outage_may_explain(age, duration):
            return False
        # An outage may also have ended just before this operator started.
        return min(age, self._api_health.up_for(clock.now())) > duration * _SILENT_FRACTION

    def _outage_may_explain(self, age: float, duration: float) -> bool:
        """Every heartbeat is old after an outage, and kubelets that backed off are slow to return.

        But it may have been ours alone, as when this replica's node was cut off. It did not touch
        a kubelet that renewed after it began, and was not due again until it had ended.
        """
        now, api_health = clock.now(), self._api_health
        greatest_age = age + _AGE_ERROR_S
        renewed_since = greatest_age < api_health.since_outage_began(now)
        due_afterwards = greatest_age - duration * _RENEWAL_FRACTION < api_health.up_for(now)
        return api_health.since_outage(now) < duration and not (renewed_since and due_afterwards)


def _age(lease: Body, server_date: str) -> float:
    """By the API server's clock at both ends, since `renewTime` is by the node's."""
    stamps = [entry["time"] for entry in lease["metadata"].get("managedFields", [])]
    renewed = datetime.datetime.fromisoformat(max(stamps, default=lease["spec"]["renewTime"]))
    return (email.utils.parsedate_to_datetime(server_date) - renewed).total_seconds()
