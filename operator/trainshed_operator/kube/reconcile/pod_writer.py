"""Carries out the controller's actions on one job's pods."""

import contextlib
import dataclasses
import datetime
import itertools
import logging
import re
import time
from collections.abc import Iterator, Sequence

from trainshed_operator.api import names
from trainshed_operator.api.job import TrainJob
from trainshed_operator.api.spec import Spec
from trainshed_operator.controller import plan
from trainshed_operator.controller.core.observation import Refusal
from trainshed_operator.controller.core.reasons import Reason
from trainshed_operator.kube.api import client
from trainshed_operator.kube.api.client import ApiError, Body
from trainshed_operator.kube.gangs.scheduling import Scheduling
from trainshed_operator.kube.reconcile import gpu_claims
from trainshed_operator.kube.reconcile.pod_admission import PodAdmission
from trainshed_operator.kube.services import Services
from trainshed_operator.workers.manifests import assets, pod_manifest, probe
from trainshed_operator.workers.manifests.template import InvalidJobError

logger = logging.getLogger(__name__)

Change = plan.LabelPod | plan.EndPod | plan.DeletePod

# Errors that end sooner are only retried: an API server's restart says nothing about the job.
LASTING_ERROR_S = 3

_INVALID = (400, 413, 422)
# Policies answer with the same codes as validation, but an administrator can change their minds.
_POLICY = re.compile("admission webhook|ValidatingAdmissionPolicy|failed calling webhook")
# What a job may lack only because it counts on its runtime's volumes or sidecars.
_INCOMPLETE = re.compile("Not found: |has no image|has no container")
_PREAMBLE = re.compile(
    r'^(Pod "[^"]*" is invalid|pods "[^"]*" is forbidden|Pod in version "v1" cannot be handled as'
    r" a Pod(: strict decoding error)?): "
)


class _CreationError(Exception):
    def __init__(self, what: str, error: ApiError) -> None:
        super().__init__(f"cannot create {what}: {error.message}")
        self.is_about_pods = what == "the pods"
        self.error = error


class PodWriter:
    def __init__(self, services: Services, scheduling: Scheduling) -> None:
        self._services = services
        self._scheduling = scheduling
        self._api = services.client
        self._admission = PodAdmission(services)
        self._assets_made: str | None = None
        self._shared_config_map: str | None = None
        self._failing_since: float | None = None

    async def create(self, job: TrainJob, pods: Sequence[plan.CreatePod]) -> Refusal | None:
        if job.runtime_problem:
            return Refusal(job.runtime_problem, invalid=False, reason=Reason.WAITING_FOR_RUNTIME)
        try:
            with _creating("the pods"):
                refusal = await self._scheduling.objection(job) or await self._create(job, pods)
        except InvalidJobError as error:
            refusal = Refusal(str(error), invalid=True)
        except _CreationError as failure:
            refusal = _refusal(job, failure)
            if refusal is None:
                self._failing_since = self._failing_since or time.monotonic()
                if time.monotonic() - self._failing_since < LASTING_ERROR_S:
                    raise failure.error from None
                return Refusal(str(failure), invalid=False, reason=Reason.API_ERROR)
        self._failing_since = None
        if refusal and refusal.invalid:
            return await self._second_look(job, pods[0], refusal)
        return refusal

    async def change(self, job: TrainJob, changes: Sequence[Change]) -> None:
        await client.in_batches(self._change_pod(job, change) for change in changes)

    async def _create(self, job: TrainJob, pods: Sequence[plan.CreatePod]) -> Refusal | None:
        if isinstance(prepared := await gpu_claims.prepare(job, self._services), Refusal):
            return prepared
        manifests = self._scheduling.build_pods(prepared, pods)
        batch = [next(manifests)]
        if refusal := await self._prepare(job, batch[0]):
            return refusal
        # In doubling batches, so that a quota is met with few pods to take back.
        while batch:
            await client.in_batches(self._create_pod(job, manifest) for manifest in batch)
            batch = list(itertools.islice(manifests, min(2 * len(batch), client.CALLS_AT_ONCE)))
        return None

    async def _prepare(self, job: TrainJob, pod: Body) -> Refusal | None:
        """Check the pod by a strict dry run, and only then make what it mounts and belongs to."""
        scheduling, name = self._scheduling, pod_manifest.assets_name(job)
        schedulers = scheduling.asked_for(job)
        if name == self._assets_made and not schedulers:
            await self._ensure_agent(job)
            return None
        config_map = assets.config_map(probe.without_run(job), self._services.pod_settings, pod)
        admitted = await self._admission.create(job, scheduling.for_dry_run(job, pod), dryRun="All")
        pod = admitted or await self._get_pod(job, pod["metadata"]["name"])
        if refusal := scheduling.check_pod(job, pod):
            return refusal
        await self._ensure_agent(job)
        if name != self._assets_made:
            await self._create_assets(job, config_map)
        for scheduler in schedulers:
            with _creating(f"{scheduler.title}'s {scheduler.kind}"):
                await scheduling.create_group(job, scheduler, pod)
        return None

    async def _ensure_agent(self, job: TrainJob) -> None:
        if agent := job.status.controller.pods.agent:
            with _creating("the agent's ConfigMap"):
                await self._services.agents.ensure(self._api, job.namespace, agent)

    async def _create_assets(self, job: TrainJob, config_map: Body) -> None:
        self._assets_made = None  # `_shared_config_map` is about to be another revision's
        exist = await self._create_asset(job, "secrets", assets.secret(job, self._services.keys))
        self._shared_config_map = self._shared_by_peers(job)
        if not self._shared_config_map:
            exist &= await self._create_asset(job, "configmaps", config_map)
            if job.status.controller.pods.agent is None:
                await self._create_asset(job, "configmaps", assets.own_agent_config_map(job))
        if exist:
            self._assets_made = pod_manifest.assets_name(job)

    def _shared_by_peers(self, job: TrainJob) -> str | None:
        """The first release put several jobs in one ConfigMap. A group must not mix agents."""
        name = pod_manifest.assets_name(job)
        peers = self._services.pods.of_job(job.namespace, job.uid).values()
        return next((p.config_map for p in peers if p.secret == name != p.config_map), None)

    async def _second_look(self, job: TrainJob, first: plan.CreatePod, refusal: Refusal) -> Refusal:
        """A slip in the administrator's defaults or in a runtime must end nobody's job."""
        status = job.status.model_copy(update={"workers_per_pod": 1})  # as an empty spec has
        bare = dataclasses.replace(job, spec=Spec(), status=status)
        has_defaults = self._services.pod_settings.pod_defaults
        if has_defaults and (
            why := await self._fault(dataclasses.replace(bare, runtime=None), first)
        ):
            return _bad_defaults(why)
        if job.runtime and (why := await self._fault(bare, first)):
            message = f"{job.runtime.taken} is invalid: {why}"
            return Refusal(message, invalid=False, reason=Reason.WAITING_FOR_RUNTIME)
        due = job.default_runtime_due
        if (
            due
            and datetime.datetime.now(datetime.UTC) < due
            and _INCOMPLETE.search(refusal.message)
        ):
            message = f"waiting a moment for a default runtime, since {refusal.message}"
            return Refusal(message, invalid=False, reason=Reason.WAITING_FOR_RUNTIME)
        # Its pods were valid once, so a default or an edit has changed, and that can be undone.
        return dataclasses.replace(refusal, invalid=not job.status.attempt)

    async def _fault(self, bare: TrainJob, first: plan.CreatePod) -> str | None:
        """What is wrong with the pod of a job whose spec is empty."""
        try:
            pod = pod_manifest.build(bare, self._services.pod_settings, first.slot, first.name)
            await PodAdmission(self._services).create(bare, pod, dryRun="All")
        except InvalidJobError as error:
            return str(error).removeprefix("in spec.podTemplate, ")
        except ApiError as error:
            if error.code in _INVALID and not _POLICY.search(error.message):
                return _PREAMBLE.sub("", error.message)
            if error.code not in (403, *_INVALID):
                raise
        return None

    async def _create_asset(self, job: TrainJob, plural: str, body: Body) -> bool:
        """False if it is only likely to exist: the job may have run on a shared ConfigMap."""
        with _creating(f"the job's {body['kind']}"):
            try:
                await self._api.create(client.path(plural, job.namespace), body)
            except ApiError as error:
                # A full quota refuses even an object that exists, as these do once a job has run.
                if not (job.status.attempt and "exceeded quota" in error.message):
                    # An admission policy may quote the Secret that it refuses.
                    message = assets.without_key(error.message, job, self._services.keys)
                    raise ApiError(error.code, message) from None
                return False
        return True

    async def _create_pod(self, job: TrainJob, manifest: Body) -> None:
        if self._shared_config_map:
            assets.mount_shared(manifest, job, self._shared_config_map)
        if created := await self._admission.create(job, manifest):
            self._services.pods.note(created)
        else:  # an earlier call landed, and its event has not come yet
            name = manifest["metadata"]["name"]
            self._services.pods.note(await self._get_pod(job, name))
            if name not in self._services.pods.of_job(job.namespace, job.uid):
                raise ApiError(403, f"pod {name} exists, and is not this job's")

    async def _get_pod(self, job: TrainJob, name: str) -> Body:
        return await self._api.call("GET", client.path("pods", job.namespace, name))

    async def _change_pod(self, job: TrainJob, action: Change) -> None:
        method, body = "PATCH", Body(metadata={"uid": action.uid})
        if isinstance(action, plan.EndPod):
            body["spec"] = {"activeDeadlineSeconds": 1}
        elif isinstance(action, plan.LabelPod):
            body["metadata"]["labels"] = {names.SLOT_LABEL: pod_manifest.slot_label(action.slot)}
        else:
            method, body = "DELETE", {"preconditions": {"uid": action.uid}}
            if action.promptly:
                body["gracePeriodSeconds"] = 1
        where = client.path("pods", job.namespace, action.name)
        if pod := await self._api.find(method, where, body):
            self._services.pods.note(pod)


@contextlib.contextmanager
def _creating(what: str) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        raise _CreationError(what, error) from error


def _bad_defaults(why: str) -> Refusal:
    message = f"the administrator must fix the operator's podDefaults: {why}"
    logger.warning("no new job can start: %s", message)
    return Refusal(message, invalid=False)


def _refusal(job: TrainJob, failure: _CreationError) -> Refusal | None:
    """None if the API server has not said no, but failed."""
    code, message = failure.error.code, _PREAMBLE.sub("", failure.error.message)
    forbidden = code == 403 or _POLICY.search(message) is not None
    if not forbidden and code not in _INVALID:
        return None
    if not failure.is_about_pods:
        # A queue's name can be edited while the job runs, and a slip there must not end it.
        invalid = not forbidden and not job.status.attempt
        return Refusal(str(failure), invalid, Reason.API_ERROR)
    if forbidden:
        return Refusal(message, invalid=False)
    return Refusal(
        f"the pod made from the spec and its podTemplate is invalid: {message}", invalid=True
    )
