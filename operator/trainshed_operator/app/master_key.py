"""The operator's one secret, which it makes on first start so that the chart need not."""

import base64
import contextlib
import secrets

from trainshed_operator.kube.api import client, login
from trainshed_operator.kube.api.client import ApiError, Client

SECRET_NAME = "trainshed-master-key"


async def load(api: Client) -> bytes:
    namespace = client.own_namespace()
    where = client.path("secrets", namespace, SECRET_NAME)
    try:
        secret = await api.call("GET", where)
    except ApiError as error:
        if error.code != 404:
            raise
        await _create(api, namespace)
        secret = await api.call("GET", where)
    return base64.b64decode(secret["data"]["key"])


async def _create(api: Client, namespace: str) -> None:
    if not login.in_cluster():  # run from a checkout, we may have no namespace yet
        with contextlib.suppress(ApiError):
            await api.call("POST", client.path("namespaces"), {"metadata": {"name": namespace}})
    key = base64.b64encode(secrets.token_bytes(32)).decode()
    secret = {"metadata": {"name": SECRET_NAME}, "immutable": True, "data": {"key": key}}
    try:
        await api.call("POST", client.path("secrets", namespace), secret)
    except ApiError as error:
        if error.code != 409:
            raise
