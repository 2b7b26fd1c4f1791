"""Takes, renews and releases the leader's Lease, by the rules in `election`."""

import asyncio
import datetime
import logging
import os
import secrets
import socket

from trainshed_operator.api import names
from trainshed_operator.kube.api import client
from trainshed_operator.kube.api.api_health import ApiHealth
from trainshed_operator.kube.api.client import ApiError, Body, Client
from trainshed_operator.kube.leader import election, life_lock
from trainshed_operator.runtime import clock, tasks

logger = logging.getLogger(__name__)

NAME = "trainshed-leader"
RENEW_INTERVAL_S = 2
POLL_INTERVAL_S = 0.5  # a standby's, which bounds the takeover after a clean stop
ROUND_TIMEOUT_S = 4  # so that a connection that died silently costs one try, and not the term
RELEASE_TIMEOUT_S = 3
RELEASE_RETRY_S = 0.1

# Tells apart the processes that one pod, or one machine, runs under the same name.
_PROCESS = f"{names.GROUP}/process"


class Term:
    """One unbroken stretch as leader."""

    def __init__(self, state: election.Election) -> None:
        self._state, self._number = state, state.term

    def is_live(self) -> bool:
        """Ask before every act: the process may just have woken from a pause. Thread-safe."""
        return self._state.leads(self._number, clock.now())


class Lease:
    def __init__(self, api: Client, namespace: str, api_health: ApiHealth) -> None:
        """`api` is for this alone, so that no renewal waits behind the jobs' calls."""
        self._api, self._api_health = api, api_health
        self._collection = client.path("leases", namespace)
        self._name = os.environ.get("POD_ID") or socket.gethostname()
        self._process = secrets.token_hex(8)
        self.identity = f"{self._name} ({self._process})"
        self._election = election.Election(self.identity)
        self._round_over = asyncio.Event()
        self._ours: Body | None = None  # as we last wrote it, which spares a renewal the read
        self._has_claimed = False

    def is_held(self) -> bool:
        return Term(self._election).is_live()

    async def campaign_forever(self, warm: asyncio.Event) -> None:
        """Until the cache is `warm` we only look on."""
        while True:
            fit = warm.is_set()
            try:
                async with asyncio.timeout(ROUND_TIMEOUT_S):
                    await self._round(fit)
                self._api_health.note(None, clock.now())
            except TimeoutError:
                silence = ApiError(0, f"no answer on the Lease within {ROUND_TIMEOUT_S} s")
                self._api_health.note(silence, clock.now())
            except ApiError as error:
                self._api_health.note(None if error.code == 409 else error, clock.now())
            self._round_over.set()
            if fit:
                await asyncio.sleep(RENEW_INTERVAL_S if self._ours else POLL_INTERVAL_S)
            else:
                await tasks.wait_for(warm, POLL_INTERVAL_S)

    async def next_term(self) -> Term:
        while not self.is_held():
            self._round_over.clear()
            await self._round_over.wait()
        return Term(self._election)

    async def outlast(self, term: Term) -> None:
        while term.is_live():
            self._round_over.clear()
            await tasks.wait_for(self._round_over, self._election.deadline - clock.now())

    async def release(self) -> None:
        """Let a standby take over now. The campaign and all acting must have ended."""
        self._election.resign()
        try:
            async with asyncio.timeout(RELEASE_TIMEOUT_S):
                while self._has_claimed and not await self._try_release():
                    await asyncio.sleep(RELEASE_RETRY_S)
        except (ApiError, TimeoutError) as error:
            logger.warning("cannot release the Lease, so it will run out: %r", error)

    async def _round(self, fit: bool) -> None:
        lease, self._ours = self._ours, None
        lease = lease or await self._read()
        rival = self._election.rival
        dead = rival is not None and life_lock.is_dead(rival)
        if fit and self._election.may_claim(clock.now(), rival_is_dead=dead):
            await self._claim(lease)
            if rival and dead:
                life_lock.discard(rival)

    async def _read(self) -> Body | None:
        lease = await self._api.find("GET", f"{self._collection}/{NAME}")
        before = self._election.rival
        self._election.observe(_record(lease) if lease else None, clock.now())
        if self._election.rival not in (None, before):
            logger.info("standing by: the leader is %s", self._election.rival)
        return lease

    async def _claim(self, lease: Body | None) -> None:
        metadata: Body = lease["metadata"] if lease else {"name": NAME}
        spec = lease.get("spec", {}) if lease else {}
        now = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        if not lease or _record(lease).holder != self.identity:
            spec |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        spec |= {
            "holderIdentity": self._name,
            "leaseDurationSeconds": election.DURATION_S,
            "renewTime": now,
        }
        metadata.setdefault("annotations", {})[_PROCESS] = self._process
        method, where = ("PUT", f"/{NAME}") if lease else ("POST", "")
        self._has_claimed, sent_at = True, clock.now()
        stored = await self._api.call(
            method, self._collection + where, {"metadata": metadata, "spec": spec}
        )
        self._election.won(_record(stored), sent_at, clock.now())
        self._ours = stored

    async def _try_release(self) -> bool:
        """False if a renewal that we had given up on has landed in between."""
        lease = await self._api.find("GET", f"{self._collection}/{NAME}")
        if lease and _record(lease).holder == self.identity:
            del lease["spec"]["holderIdentity"]
            try:
                await self._api.call("PUT", f"{self._collection}/{NAME}", lease)
            except ApiError as error:
                if error.code != 409:
                    raise
                return False
        return True


def _record(lease: Body) -> election.Record:
    spec, process = lease.get("spec", {}), lease["metadata"].get("annotations", {}).get(_PROCESS)
    name = spec.get("holderIdentity")
    return election.Record(
        holder=f"{name} ({process})" if name else None,
        renewal=spec.get("renewTime", ""),
        duration_s=spec.get("leaseDurationSeconds", election.DURATION_S),
    )
