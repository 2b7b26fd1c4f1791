"""What must be there before the operator can begin."""

import asyncio
from collections.abc import Sequence

from trainshed_operator.api import names
from trainshed_operator.app import master_key
from trainshed_operator.kube.api import client
from trainshed_operator.kube.api.api_health import ApiHealth
from trainshed_operator.kube.api.client import ApiError, Client
from trainshed_operator.runtime import clock

TIMEOUT_S = 30  # a chart may install the CRD, the roles and the operator together
RETRY_INTERVAL_S = 1


async def prepare(api: Client, namespaces: Sequence[str | None], api_health: ApiHealth) -> bytes:
    """Returns the master key. An outage is waited out; a lasting refusal is raised."""
    while True:
        try:
            await check_crd(api)
            await _check_rights(api, namespaces)
            key = await master_key.load(api)
        except ApiError as error:
            api_health.note(error, clock.now())
            if api_health.up_for(clock.now()) > TIMEOUT_S:
                raise
            await asyncio.sleep(RETRY_INTERVAL_S)
        else:
            api_health.note(None, clock.now())
            return key


async def check_crd(api: Client) -> None:
    if not await client.serves(api, names.PLURAL):
        crd = f"{names.PLURAL}.{names.GROUP}"
        raise ApiError(404, f"the CRD {crd} is not installed: kubectl apply -f crds/")


async def _check_rights(api: Client, namespaces: Sequence[str | None]) -> None:
    """One namespace that is open to us is enough to begin with."""
    for namespace in namespaces:
        try:
            await api.call("GET", client.path(names.PLURAL, namespace), query={"limit": "1"})
        except ApiError as error:
            if error.code != 403 or namespace == namespaces[-1]:
                raise
        else:
            return
