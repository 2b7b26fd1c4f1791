"""Reads what a user may or may not be allowed to. What cannot be read is None."""

import contextlib
import json
from typing import Any

from trainshed_client.doctor.rights import Right
from trainshed_client.kube import api
from trainshed_client.kube.api import Body
from trainshed_client.kube.api_errors import ApiError
from trainshed_operator.api import names, release

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_SCHEMA = ".".join([*reversed(names.GROUP.split(".")), names.VERSION, names.KIND])


def has_crd(cluster: api.Api) -> bool | None:
    """By discovery, which is open to every user. Raises if the cluster cannot be used at all."""
    try:
        served = _document(cluster, f"/apis/{names.API_VERSION}")
    except ApiError as error:
        if error.code not in (403, 404):
            raise
        return False if error.code == 404 else None
    return any(each["name"] == names.PLURAL for each in served.get("resources", ()))


def crd_fields(cluster: api.Api) -> frozenset[str] | None:
    """From the OpenAPI document, since few users may read a CRD."""
    try:
        published = _document(cluster, f"/openapi/v3/apis/{names.API_VERSION}")
        return release.fields(published["components"]["schemas"][_SCHEMA])
    except (ApiError, KeyError):
        return None


def may(cluster: api.Api, namespace: str, right: Right) -> bool | None:
    resource, _, subresource = right.resource.partition("/")
    asked = {"namespace": namespace, "verb": right.verb, "group": right.group}
    asked |= {"resource": resource, "subresource": subresource}
    try:
        review = cluster.call("POST", _REVIEWS, {"spec": {"resourceAttributes": asked}})
    except ApiError as error:
        if not error.code:  # each further question would wait as long
            raise
        return None
    return bool(review["status"]["allowed"])


def items(cluster: api.Api, where: str, **query: str) -> list[Body] | None:
    try:
        return cluster.items(where, query)[0]
    except ApiError:
        return None


def claim(cluster: api.Api, namespace: str, name: str) -> Body | None:
    """Empty if there is none."""
    try:
        return cluster.call("GET", api.path("persistentvolumeclaims", namespace, name))
    except ApiError as error:
        return {} if error.code == 404 else None


def _document(cluster: api.Api, where: str) -> dict[str, Any]:
    with contextlib.closing(cluster.stream(where, {}, api.ANSWER_TIMEOUT_S)) as stream:
        data = b"".join(stream.chunks())
    with contextlib.suppress(ValueError):
        if isinstance(document := json.loads(data), dict):
            return document
    raise ApiError(f"{cluster.target.server} is not a Kubernetes API")
