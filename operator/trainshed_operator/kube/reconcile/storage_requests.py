"""Answers a TrainJob that only asks how a pod reaches its storage.

The defaults are the operator's or a runtime's, and a client may not be able to read them. It
creates the pod itself, so the pod has the user's rights and not the operator's.
"""

import dataclasses

import pydantic

from trainshed_operator.api import names
from trainshed_operator.api.job import TrainJob
from trainshed_operator.api.runtime_ref import RuntimeRef, TakenRuntime
from trainshed_operator.api.status import ControllerStatus, State, Status
from trainshed_operator.controller.core.reasons import Reason
from trainshed_operator.kube.api import client
from trainshed_operator.kube.reconcile import revisions
from trainshed_operator.kube.reconcile.runtime_keeper import RuntimeKeeper
from trainshed_operator.kube.services import Services
from trainshed_operator.workers.manifests import pod_revision, probe, storage_pod
from trainshed_operator.workers.manifests.template import InvalidJobError


async def answer(job: TrainJob, services: Services) -> None:
    if job.status.state is None:
        where = client.path(names.PLURAL, job.namespace, job.name)
        metadata = {"name": job.name, "uid": job.uid, "resourceVersion": job.resource_version}
        body = {"apiVersion": names.API_VERSION, "kind": names.KIND, "metadata": metadata}
        status = await _answered(job, services)
        if probe.is_probe(job):
            status.controller.operator = probe.describe_operator(services.pod_settings)
        await services.client.find("PUT", f"{where}/status", body | {"status": status.to_json()})


async def _answered(job: TrainJob, services: Services) -> Status:
    if told := job.annotations.get(names.RUNTIME_ANNOTATION):
        try:  # it asks for a job that has its own copy of a runtime
            taken = TakenRuntime.model_validate_json(told)
            RuntimeRef(name=taken.name)
        except pydantic.ValidationError:
            message = f"{names.RUNTIME_ANNOTATION} is not a job's status.runtime"
            return Status(state=State.ERRORED, reason=Reason.INVALID_SPEC, message=message)
        job = dataclasses.replace(job, status=Status(attempt=1, runtime=taken))
    job = dataclasses.replace(await RuntimeKeeper(services).look(job), status=Status())
    status = _status(job, services)
    if job.runtime and (pod := status.controller.storage_pod):  # it has the runtime's variables
        name = f"{job.child_prefix}-pod"
        try:
            await revisions.store(services.client, job, name, pod)
        except client.ApiError as error:
            if error.is_outage:
                raise
            return Status(state=State.ERRORED, reason=Reason.API_ERROR, message=error.message)
        status.runtime = job.runtime.taken
        status.controller.storage_pod = {"version": pod["version"], "revision": name}
    return status


def _status(job: TrainJob, services: Services) -> Status:
    if job.spec_error:
        return Status(state=State.ERRORED, reason=Reason.INVALID_SPEC, message=job.spec_error)
    if problem := job.runtime_problem:
        return Status(state=State.ERRORED, reason=Reason.WAITING_FOR_RUNTIME, message=problem)
    try:
        revision = pod_revision.of(job, services.pod_settings, services.keys)
        controller = ControllerStatus(default_storage=revision.default_storage)
        job = dataclasses.replace(job, status=Status(image=revision.image, controller=controller))
        if not job.storage_path:
            return Status(state=State.ERRORED, reason=Reason.STORAGE_NOT_CONFIGURED)
        controller.storage_pod = storage_pod.describe(job, services.pod_settings)
    except InvalidJobError as error:
        return Status(state=State.ERRORED, reason=Reason.INVALID_SPEC, message=str(error))
    message = "This only asked how to reach the storage, and is about to be deleted"
    return Status(state=State.FINISHED, message=message, controller=controller)
