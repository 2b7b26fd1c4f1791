"""Gets one job's pods past its namespace's policies.

Whether a user's image can run without root, or within a limit, is not known. So a pod is left as
it is until a namespace refuses that, and is then changed no more than the refusal demands.
"""

import copy
import dataclasses

from trainshed_operator.api.job import TrainJob
from trainshed_operator.callbacks.events import Event
from trainshed_operator.kube.api import client
from trainshed_operator.kube.api.client import ApiError, Body
from trainshed_operator.kube.services import Services
from trainshed_operator.workers.manifests import pod_defaults, security, template
from trainshed_operator.workers.policies import demands
from trainshed_operator.workers.policies.demands import Autopilot, Demands

_NO_DEMANDS = Demands()


class PodAdmission:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._demands, self._made_from = _NO_DEMANDS, (0, "")
        self._told: set[str] = set()

    async def create(self, job: TrainJob, pod: Body, **query: str) -> Body | None:
        """None if the pod exists already. A refusal lists only what the job itself must mend."""
        pods = job.status.controller.pods
        # A refusal may have been about what has since been edited, in the job or in its runtime.
        if self._made_from != (made_from := (job.generation, pods.revision)):
            self._demands, self._made_from = _NO_DEMANDS, made_from
        where = client.path("pods", job.namespace)
        tried = known = self._demands
        while True:
            try:
                created = await self._services.client.create(
                    where, self._fitted(job, pod, tried), **query
                )
            except ApiError as error:
                learnt = tried.after(error.message, pods=max(1, pods.count + len(pods.spares)))
                if error.is_outage or learnt == tried:
                    raise ApiError(error.code, demands.explain(error.message)) from None
                tried = learnt
                # Kept even if this pod fails: its peers may hold more of a quota than their share.
                self._demands = dataclasses.replace(self._demands, bounds=tried.bounds)
            else:
                if tried is not known:
                    self._demands = tried
                self._tell(job, tried)
                return created

    def _fitted(self, job: TrainJob, pod: Body, tried: Demands) -> Body:
        if tried == _NO_DEMANDS:
            return pod
        written = copy.deepcopy(pod_defaults.under(job, self._services.pod_settings))
        asked = job.spec.scaling_config.resources_per_worker
        requests = template.mapping(template.trainer(written), "resources", "requests")
        for name, amount in (asked.to_json() if asked else {}).items():
            requests["cpu" if name == "CPU" else name] = amount
        return tried.meet(pod, written, workers=job.status.workers_per_pod or 1)

    def _tell(self, job: TrainJob, met: Demands) -> None:
        for reason, message in _notices(met).items():
            if reason not in self._told:
                self._told.add(reason)
                self._services.post_event(Event(job, reason, message, warning=False))


def _notices(met: Demands) -> dict[str, str]:
    """Limits are told of in the status, since a LimitRange sets them without any refusal."""
    user = "a user that the cluster assigns" if met.user is None else f"user {met.user}"
    remedy = "To choose another, set runAsUser in spec.podTemplate"
    notices = {}
    if met.restricted:
        notices["PodSecurityApplied"] = (
            "the namespace enforces the restricted Pod Security level, so containers that name no"
            f" user run as {user}, with no capabilities. {remedy}"
        )
    if met.user != security.USER_ID:
        notices["UserAssigned"] = (
            f"the namespace allows only certain user IDs, so containers that name none run as"
            f" {user}. {remedy}"
        )
    if met.autopilot is Autopilot.NO_PROTECTION:
        notices["ScaleDownAllowed"] = (
            "the cluster does not protect these pods from scale-down, so its autoscaler may drain"
            " the job to move them"
        )
    return notices
