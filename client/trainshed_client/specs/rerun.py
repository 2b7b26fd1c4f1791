"""The manifest of a job that follows one that has ended."""

import base64
import copy
import re
import secrets
from collections.abc import Collection

from trainshed_client import variables
from trainshed_client.errors import ClusterError, ManifestError
from trainshed_client.job import Job, without_deployers
from trainshed_client.kube import api
from trainshed_client.specs import code
from trainshed_client.specs.request import Tree
from trainshed_operator.api import names

_OWN_SECRET = re.compile(r".*-env-[0-9a-f]{8}")


def manifest(job: Job, taken: Collection[str], *, fresh: bool, new_code: bool) -> Tree:
    """`taken` are the names of the namespace's jobs."""
    if not job.has_ended:
        advice = "resume it" if job.state == "Suspended" else "abort it first"
        raise ClusterError(f"job {job.name} has not ended: {advice}")
    spec = copy.deepcopy(job.raw_spec)
    annotations = without_deployers(job.manifest["metadata"].get("annotations") or {})
    name = _next_name(job.name, taken)
    if new_code and "trainshed_fit.py" in spec.get("command", ()):
        raise ManifestError(f"job {job.name} is of fit(): for new code, call that again")
    for field in ("abort", "suspend", *(("code", "files") if new_code else ())):
        spec.pop(field, None)
    if new_code:
        code.forget_found(spec, annotations)
    if (commit := job.raw_status.get("commit")) and "git" in spec.get("code", ()) and not fresh:
        spec["code"]["git"]["revision"] = commit
    if taken_runtime := job.raw_status.get("runtime"):  # the default may be another by now
        spec["runtimeRef"] = {key: taken_runtime[key] for key in ("kind", "name")}
    if "snapshot" in spec.get("code", ()) and job.storage_path:  # wherever the default is by now
        spec.setdefault("runConfig", {})["storagePath"] = job.storage_path
    if fresh:
        spec.get("runConfig", {}).pop("name", None)
        if job.raw_status.get("runPath") and not _keeps_its_run(job):  # this wins over a script's
            spec.setdefault("runConfig", {})["name"] = f"{name}-{secrets.token_hex(3)}"
    elif _keeps_its_run(job):
        spec.setdefault("runConfig", {}).update(name=job.run_name, storagePath=job.storage_path)
    metadata = {
        "name": name,
        "labels": job.own_labels,
        "annotations": annotations,
    }
    header = {"apiVersion": names.API_VERSION, "kind": names.KIND}
    return header | {"metadata": {k: value for k, value in metadata.items() if value}, "spec": spec}


def check_storage(job: Job, spec: Tree, storage: str | None, *, fresh: bool) -> None:
    """`storage` is the new job's, if that is given."""
    if storage is None or job.storage_path in (None, storage):
        return
    if not fresh:
        raise ManifestError(f"the run is in {job.storage_path}: start afresh to use other storage")
    if "snapshot" in spec.get("code", ()):
        raise ManifestError(f"the code is in {job.storage_path}: give a directory to send anew")


def take_secrets(cluster: api.Api, job: Job, spec: Tree) -> None:
    """A Secret that `submit` made goes with its job, so the new job gets one of its own."""
    for index, variable in enumerate(spec.get("env", ())):
        source = variable.get("valueFrom", {}).get("secretKeyRef", {})
        if _OWN_SECRET.fullmatch(source.get("name", "")):
            secret = cluster.call("GET", api.path("secrets", job.namespace, source["name"]))
            if any(o["uid"] == job.uid for o in secret["metadata"].get("ownerReferences", ())):
                value = base64.b64decode(secret["data"][source["key"]]).decode()
                spec["env"][index] = variables.literal(variable["name"], value)


def _keeps_its_run(job: Job) -> bool:
    """A Ray script may have named a run of its own, which it then goes on with by itself."""
    told = job.raw_status.get("runPath") or f"/{job.run_name}"
    return bool(job.storage_path) and told.endswith(f"/{job.run_name}")


def _next_name(name: str, taken: Collection[str]) -> str:
    stem = re.sub(r"-rerun\d*$", "", name)[:52].rstrip("-.")
    candidates = (f"{stem}-rerun{number if number > 1 else ''}" for number in range(1, 100_000))
    return next(candidate for candidate in candidates if candidate not in taken)
