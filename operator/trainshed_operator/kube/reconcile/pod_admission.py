"""Gets one job's pods past Pod Security admission.

Whether a user's image can run without root, or a volume be written without it, is not known. So
such a pod is left as it is until a namespace refuses that. The refusal is the only way to learn of
the level: it may be the cluster's default, with no label to read.
"""

from trainshed_operator.api.job import TrainJob
from trainshed_operator.callbacks.events import Event
from trainshed_operator.kube.api import client
from trainshed_operator.kube.api.client import ApiError, Body
from trainshed_operator.kube.services import Services
from trainshed_operator.workers.manifests import security

_REFUSAL = 'violates PodSecurity "restricted:'
_NOTICE = (
    "the namespace enforces the restricted Pod Security level, so containers that name no user run"
    f" as user {security.USER_ID}, with no capabilities. To choose another, set runAsUser in"
    " spec.podTemplate"
)


class PodAdmission:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._restricting = False

    async def create(self, job: TrainJob, pod: Body, **query: str) -> Body | None:
        """None if the pod exists already."""
        api, where = self._services.client, client.path("pods", job.namespace)
        if not self._restricting:
            try:
                return await api.create(where, pod, **query)
            except ApiError as error:
                if error.code != 403 or _REFUSAL not in error.message:
                    raise
        # If this is refused too, the message lists only what the template itself must fix.
        created = await api.create(where, security.restrict_all(pod), **query)
        if not self._restricting:
            self._restricting = True
            self._services.post_event(Event(job, "PodSecurityApplied", _NOTICE, warning=False))
        return created
