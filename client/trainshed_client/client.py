"""The Python client. It imports the offline checks only for a file or a refusal: they are slow."""

import contextlib
import logging
import os
import re
import time
from collections.abc import Generator, Iterator, Mapping
from typing import Any

from trainshed_client import creating, errors, tracking
from trainshed_client.job import Job
from trainshed_client.kube import api, api_errors, config, watching
from trainshed_client.kube.feed import Feed, Notice
from trainshed_client.logs import merging
from trainshed_client.logs.lines import LogLine
from trainshed_operator.api import names

_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]*[a-z0-9])?")
_STRICT = {"fieldValidation": "Strict"}  # or the server would drop a misspelt field in silence

_log = logging.getLogger("trainshed_client")


class Client:
    """The TrainJobs of one namespace. What is left out is found as kubectl finds it."""

    def __init__(
        self,
        namespace: str | None = None,
        context: str | None = None,
        kubeconfig: str | os.PathLike[str] | None = None,
    ) -> None:
        target = config.find(os.fspath(kubeconfig) if kubeconfig else None, context)
        self.namespace = namespace or target.namespace
        self.api = api.Api(target)
        if not _NAME.fullmatch(self.namespace):
            raise errors.ClusterError(f"{self.namespace!r} is not the name of a namespace")

    def submit(
        self, manifest: Mapping[str, Any] | str | os.PathLike[str], *, dry_run: bool = False
    ) -> Job:
        """Create a job from a dict or a file. With `dry_run`, the cluster only checks it.

        Secret values in `spec.env` go into a Secret that the job owns. A job whose `storagePath`
        is `default` raises `NoStorageError` if the cluster has none.
        """
        if not isinstance(manifest, Mapping):
            manifest = _only_job_in(os.fspath(manifest))
        if manifest.get("kind", names.KIND) != names.KIND:
            raise errors.ManifestError(f"this is a {manifest['kind']}, not a {names.KIND}")
        metadata = manifest.get("metadata") or {}
        if (namespace := metadata.get("namespace") or self.namespace) != self.namespace:
            raise errors.ManifestError(
                f"the manifest is for namespace {namespace}, not for {self.namespace}"
            )
        body = {"apiVersion": names.API_VERSION, "kind": names.KIND, **manifest}
        body["metadata"] = {k: v for k, v in metadata.items() if k != "resourceVersion"}
        query = _STRICT | {"dryRun": "All"} if dry_run else _STRICT
        try:
            return creating.create(
                self.api,
                self.namespace,
                body,
                lambda job: self._write("POST", self._path(), job, query),
                dry_run,
            )
        except api_errors.ApiError as error:
            if error.reason == "AlreadyExists":
                raise errors.JobExistsError(
                    f"job {metadata.get('name')} exists already in namespace {namespace}"
                ) from None
            raise

    def get(self, name: str) -> Job:
        with self._about(name):
            return Job(self.api.call("GET", self._path(name)))

    def jobs(self, selector: str | None = None, *, all_namespaces: bool = False) -> list[Job]:
        """Those that match a label selector, or all."""
        where = api.path(names.PLURAL, None) if all_namespaces else self._path()
        items, _ = self.api.items(where, {"labelSelector": selector} if selector else {})
        return [Job(item) for item in items]

    def edit(self, name: str, spec: Mapping[str, Any]) -> Job:
        """Merge these fields into the spec, as in `{"suspend": True}`. None removes a field."""
        with self._about(name):
            return self._write("PATCH", self._path(name), {"spec": dict(spec)}, _STRICT)

    def abort(self, name: str) -> Job:
        """Ask for the job to end as Aborted. Its record and its logs stay."""
        return self.edit(name, {"abort": True})

    def delete(self, name: str) -> None:
        """Remove the job, and with it its pods and their logs. Its checkpoints stay."""
        with self._about(name):
            self.api.call("DELETE", self._path(name))

    def wait(self, name: str, timeout: float | None = None) -> Job:
        """The job once it has ended, however: see its `state`. `timeout` is in seconds."""
        start = time.monotonic()
        job = self._get_through_outage(name, timeout)
        left = None if timeout is None else round(max(start + timeout - time.monotonic(), 0), 1)
        for event in self.changes(job, left):
            if isinstance(event, Notice):
                _log.warning(event.text)
            else:
                job = event
        return job

    def changes(
        self, job: Job, timeout: float | None = None
    ) -> Generator[Job | Notice, None, None]:
        """The job now and after each change, up to its end, and a notice of any outage."""
        return tracking.changes(self.api, job, timeout)

    def logs(self, name: str, follow: bool = False, rank: int | None = None) -> Iterator[LogLine]:
        """All ranks' lines in the order of their times. With `follow`, until the job has ended."""

        def only_lines(job: Job) -> Iterator[LogLine]:
            for event in merging.events(self.api, job, follow=follow, rank=rank):
                if isinstance(event, Notice):
                    _log.warning(event.text)
                elif not isinstance(event, Job):
                    yield event

        return only_lines(self._get_through_outage(name) if follow else self.get(name))

    def _write(self, method: str, where: str, body: dict[str, Any], query: dict[str, str]) -> Job:
        """The cluster judges, since its CRD may be newer than ours. We only word its refusal."""
        try:
            return Job(self.api.call(method, where, body, query))
        except (TypeError, ValueError) as error:
            from trainshed_client.manifests import explaining

            raise errors.ManifestError(str(explaining.not_json(body) or error)) from None
        except api_errors.ApiError as error:
            if error.code not in api_errors.INVALID:
                raise
            from trainshed_client.manifests import explaining

            what = "edit" if method == "PATCH" else "job"
            why = "; ".join(map(str, explaining.schema_errors(body))) or error
            raise errors.ManifestError(f"the cluster refuses the {what}: {why}") from None

    def _get_through_outage(self, name: str, timeout: float | None = None) -> Job:
        """A cluster that has never answered is more likely a wrong address than an outage."""
        retries = watching.Retries(Feed(self.api))
        while True:
            try:
                return self.get(name)
            except api_errors.ApiError as error:
                if not self.api.has_answered:
                    raise
                if timeout is not None and retries.failing_s >= timeout:
                    raise errors.WaitTimeoutError(f"{error}, after {timeout:g} s") from None
                if error.is_retryable and not retries.failing_s:
                    _log.warning("%s; still trying", error)
                retries.failed(error)

    def _path(self, *name: str) -> str:
        return api.path(names.PLURAL, self.namespace, *name)

    @contextlib.contextmanager
    def _about(self, name: str) -> Iterator[None]:
        if isinstance(name, Job):
            raise TypeError("give the job's name, as in client.wait(job.name)")
        if not _NAME.fullmatch(name):
            raise errors.JobNotFoundError(f"{name!r} is not the name of a job")
        try:
            yield
        except api_errors.ApiError as error:
            if error.code == 404 and error.about_object:
                message = f"there is no job {name} in namespace {self.namespace}"
                raise errors.JobNotFoundError(message) from None
            raise


def _only_job_in(path: str) -> dict[str, Any]:
    from trainshed_client import manifests

    first, *others = manifests.load(path)
    if others:
        raise errors.ManifestError(f"{path} holds several jobs: submit each of manifests.load()")
    return first
