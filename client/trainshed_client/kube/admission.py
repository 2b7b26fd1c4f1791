"""Fits a pod of the client's own to its namespace's policies, as the operator does its pods."""

from trainshed_client.kube import api
from trainshed_client.kube.api import Body
from trainshed_client.kube.api_errors import ApiError
from trainshed_operator.workers.policies.demands import Demands


def admissible(cluster: api.Api, namespace: str, pod: Body, written: Body | None = None) -> Body:
    """A copy of `pod` that has passed a dry run. Raises the `ApiError` that no change could mend.

    What the template `written` says is the user's choice, and stays.
    """
    tried = Demands()
    while True:
        fitted = tried.meet(pod, written or {})
        try:
            cluster.call("POST", api.path("pods", namespace), fitted, {"dryRun": "All"})
        except ApiError as error:
            learnt = tried.after(str(error), pods=None)
            if error.is_retryable or learnt == tried:
                raise
            tried = learnt
        else:
            return fitted
