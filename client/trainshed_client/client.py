"""The Python client. It imports the offline checks only for a file or a refusal: they are slow."""

import contextlib
import copy
import logging
import os
import pathlib
import re
import subprocess
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any

from trainshed_client import creating, errors, tracking
from trainshed_client.access import storage_pod
from trainshed_client.job import Job
from trainshed_client.kube import api, api_errors, config, watching
from trainshed_client.kube.feed import Feed, Notice
from trainshed_client.logs import merging
from trainshed_client.logs.lines import LogLine
from trainshed_client.record import metrics
from trainshed_client.record.metrics import MetricRow
from trainshed_client.record.reading import Record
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
        self,
        manifest: Mapping[str, Any] | str | os.PathLike[str],
        *,
        runtime: str | None = None,
        working_dir: str | os.PathLike[str] | None = None,
        exclude: Sequence[str] = (),
        include: Sequence[str] = (),
        dry_run: bool = False,
    ) -> Job:
        """Create a job from a dict or a file. With `dry_run`, the cluster only checks it.

        The job gets the code in `working_dir`, and the dependencies that this names. Secret values
        in `spec.env` go into a Secret that the job owns. A job whose `storagePath` is `default`
        raises `NoStorageError` if the cluster has none. `runtime` sets `spec.runtimeRef`.
        """
        if not isinstance(manifest, Mapping):
            manifest = _only_job_in(os.fspath(manifest))
        if runtime is not None:
            from trainshed_client.specs import request

            try:
                reference = request.reference_to(runtime)
            except request.OptionError as error:
                raise errors.ManifestError(str(error)) from None
            manifest = request.merged(dict(manifest), {"spec": {"runtimeRef": reference}})
        if working_dir is not None:
            from trainshed_client import uploading
            from trainshed_client.specs import code

            if isinstance(exclude, str) or isinstance(include, str):
                raise TypeError("give exclude and include as lists of patterns")
            manifest = copy.deepcopy({"spec": {}, **manifest})
            source = code.Source(
                directory=pathlib.Path(working_dir), exclude=exclude, include=include
            )
            attached = code.attach(source, [manifest], can_upload=True)
            for note in attached.notes:
                _log.log(
                    logging.WARNING if note.startswith(("Left", "Warn")) else logging.INFO, note
                )
            if attached.snapshot and not dry_run:
                self.submit(manifest, dry_run=True)
                with storage_pod.of_manifest(
                    self.api, self.namespace, manifest, _log.warning
                ) as session:
                    uploading.upload(session, attached.snapshot, lambda *_: None)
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
        return [Job(item) for item in self.api.items(where, tracking.jobs_selector(selector))[0]]

    def rerun(
        self,
        name: str,
        spec: Mapping[str, Any] | None = None,
        *,
        new_name: str | None = None,
        working_dir: str | os.PathLike[str] | None = None,
        fresh: bool = False,
    ) -> Job:
        """Continue an ended job's run in a new job, or start it `fresh`.

        `spec` is merged over the old one, and `working_dir` replaces its code.
        """
        from trainshed_client.specs.request import merged

        storage = (spec or {}).get("runConfig", {}).get("storagePath")
        base = self.successor(name, fresh=fresh, new_code=working_dir is not None, storage=storage)
        if "runtimeRef" in (spec or {}):  # or the new name would get the old one's kind
            base["spec"].pop("runtimeRef", None)
        changes = {"metadata": {"name": new_name} if new_name else {}, "spec": dict(spec or {})}
        return self.submit(merged(base, changes), working_dir=working_dir)

    def successor(
        self, name: str, *, fresh: bool, new_code: bool, storage: str | None
    ) -> dict[str, Any]:
        """The manifest that `rerun` starts from."""
        from trainshed_client.specs import rerun

        job, taken = self.get(name), {one.name for one in self.jobs()}
        manifest = rerun.manifest(job, taken, fresh=fresh, new_code=new_code)
        rerun.check_storage(job, manifest["spec"], storage, fresh=fresh)
        rerun.take_secrets(self.api, job, manifest["spec"])
        return manifest

    def cp(
        self, name: str, path: str, local: str | os.PathLike[str], *, rank: int | None = None
    ) -> pathlib.Path:
        """Copy a file or a directory of the job's working directory here, and return its path."""
        from trainshed_client import copying

        return copying.copy(self.api, self.get(name), path, local, rank=rank, say=_log.warning).path

    def exec(
        self, name: str, command: Sequence[str], *, rank: int = 0
    ) -> subprocess.CompletedProcess[bytes]:
        """Run a command in a rank's pod, with its variables and in its working directory."""
        from trainshed_client import executing

        if isinstance(command, str) or not command:
            raise TypeError("give the command as a list of words")
        link = executing.start(self.api, self.get(name), rank, command)
        return subprocess.CompletedProcess(list(command), *executing.capture(link))

    def metrics(self, name: str) -> list[MetricRow]:
        """All that rank 0 has logged in the job's run, also under the run's earlier jobs."""
        job = self.get(name)
        with storage_pod.of_job(self.api, job, _log.warning) as session:
            return metrics.of_run(Record.of(session, job))

    def edit(self, name: str, spec: Mapping[str, Any]) -> Job:
        """Merge these fields into the spec, as in `{"suspend": True}`. None removes a field."""
        with self._about(name):
            return self._write("PATCH", self._path(name), {"spec": dict(spec)}, _STRICT)

    def abort(self, name: str) -> Job:
        """Ask for the job to end as Aborted. Its record and its logs stay."""
        return self.edit(name, {"abort": True})

    def delete(self, name: str) -> None:
        """Remove the job, and with it its pods. What is in storage stays."""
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

    def logs(
        self, name: str, follow: bool = False, rank: int | None = None, tail: int | None = None
    ) -> Iterator[LogLine]:
        """All ranks' lines in the order of their times. With `follow`, until the job has ended."""

        def only_lines(job: Job) -> Iterator[LogLine]:
            for event in merging.events(
                self.api, job, follow=follow, rank=rank, tail=tail, say=_log.warning
            ):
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
