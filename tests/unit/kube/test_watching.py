"""kopf's watch and the operator's own, against a server on loopback."""

import asyncio
import collections
import json

import pytest
from aiohttp import web

from tests.unit.kube.test_pod_cache import pod
from trainshed_operator.api import names
from trainshed_operator.controller.core.observation import Stage
from trainshed_operator.kube import kopf_watch, pod_watch, routes, sweeper, tasks, watching
from trainshed_operator.kube.jobs import Jobs
from trainshed_operator.kube.sight import Sight

JOB = {
    "metadata": {"name": "j", "namespace": "team", "uid": "job", "generation": 1}
    | {"resourceVersion": "5"},
    "spec": {"command": ["true"]},
}
RESOURCE = {"name": names.PLURAL, "singularName": "trainjob", "kind": names.KIND}
# kopf starts no watch before it has found this kind, even one of the whole cluster.
NAMESPACES = {"name": "namespaces", "singularName": "namespace", "kind": "Namespace"}
GROUP_VERSION = {"groupVersion": names.API_VERSION, "version": names.VERSION}
DISCOVERY = {
    "/api": {"versions": ["v1"]},
    "/api/v1": {"resources": [NAMESPACES | {"namespaced": False, "verbs": []}]},
    "/apis": {
        "groups": [
            {"name": names.GROUP, "versions": [GROUP_VERSION], "preferredVersion": GROUP_VERSION}
        ]
    },
    f"/apis/{names.API_VERSION}": {
        "resources": [RESOURCE | {"namespaced": True, "verbs": ["list", "watch", "patch"]}]
    },
}


class Cluster:
    """It serves one job and one pod, and no nodes."""

    def __init__(self):
        self.items = {names.PLURAL: [JOB], "pods": [pod(10)]}
        self.version = "10"
        self.scripts = collections.defaultdict(asyncio.Queue)  # bytes to send; None ends the watch
        self.refusals = []  # of the next pod watches
        self.pod_calls = []  # "list", or the version that a watch is from
        self.job_watches = []  # when each was opened
        self.jobs, self.sight = Jobs([None]), Sight()

    async def answer(self, request):
        if request.path in DISCOVERY:
            return web.json_response(DISCOVERY[request.path])
        if request.path.endswith(f"/{names.PLURAL}/j"):  # a sweep may come before kopf's event
            return web.json_response(next(iter(self.items[names.PLURAL]), JOB))
        resource = routes.parse(request.path).resource
        if resource not in self.items:
            return web.json_response({"message": "forbidden"}, status=403)
        if resource == "pods" and "PartialObject" not in request.headers["Accept"]:
            self.pod_calls.append(request.query.get("resourceVersion", "list"))
        if "watch" not in request.query:
            metadata = {"resourceVersion": self.version}
            return web.json_response({"items": self.items[resource], "metadata": metadata})
        if resource == "pods" and self.refusals:
            return web.json_response({"message": "no"}, status=self.refusals.pop())
        if resource == names.PLURAL:
            self.job_watches.append(asyncio.get_running_loop().time())
        response = web.StreamResponse()
        await response.prepare(request)
        while chunk := await self.scripts[resource].get():
            await response.write(chunk)
        return response

    def send(self, *chunks, resource="pods"):
        for chunk in chunks:
            self.scripts[resource].put_nowait(chunk)

    @property
    def pod(self):
        return self.jobs.pods.of_job("team", "job")["p"]


def event(kind, body):
    return json.dumps({"type": kind, "object": body}).encode() + b"\n"


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.005)


class Sweeper(sweeper.Sweeper):
    is_sweeping = False

    def is_at_rest(self):
        return not (self.is_sweeping or self._hastened.is_set())

    async def _sweep(self):
        self.is_sweeping = True
        await super()._sweep()
        self.is_sweeping = False


@pytest.fixture
async def cluster(connect, monkeypatch):
    monkeypatch.setattr(pod_watch, "FIRST_RETRY_S", 0.001)
    monkeypatch.setattr(watching, "FIRST_RESTART_S", 0.001)
    monkeypatch.setattr(sweeper, "EVENTS_HEAD_START_S", 0)
    monkeypatch.setattr(sweeper, "INTERVAL_S", 3600)  # only a re-list brings a sweep
    monkeypatch.setattr(Jobs, "tidy", lambda _: None)  # a deleted pod stays, to be looked at
    cluster = Cluster()
    api = await connect(cluster.answer)
    sweeps = Sweeper(api, cluster.jobs, cluster.sight)
    watcher = watching.Watcher(api, cluster.jobs, cluster.sight, sweeps)
    chores = [*map(asyncio.create_task, (watcher.watch_forever(bool), sweeps.sweep_forever()))]
    try:
        # The lists do not follow a test's events, so a late first sweep would find a restore.
        await until(lambda: watcher.warm.is_set() and sweeps.is_at_rest())
        yield cluster
    finally:
        await tasks.cancel(*chores)
    left = [task.get_coro().cr_frame.f_globals["__name__"] for task in asyncio.all_tasks()]
    assert not [name for name in left if name.startswith(("kopf", "trainshed"))]


async def test_both_watches_fill_the_caches_and_follow_changes(cluster):
    await until(lambda: len(cluster.jobs) == 1)
    assert cluster.pod.stage is Stage.UNSCHEDULED
    line = event("MODIFIED", pod(11, "node") | {"padding": "x" * 2**20})
    cluster.send(line[:50], line[50:] + event("DELETED", pod(12, "node")))
    await until(lambda: cluster.pod.loss)
    assert (cluster.pod.node, cluster.pod.loss.reason) == ("node", "PodDeleted")
    cluster.items[names.PLURAL] = []
    cluster.send(event("DELETED", JOB), resource=names.PLURAL)
    await until(lambda: not len(cluster.jobs))
    assert cluster.pod_calls == ["list", "10"]


async def test_a_watch_goes_on_from_its_last_whole_event_or_bookmark(cluster):
    cluster.send(event("MODIFIED", pod(11)), event("DELETED", pod(12))[:-9], None)
    cluster.send(event("BOOKMARK", {"metadata": {"resourceVersion": "20"}}), None)
    await until(lambda: len(cluster.pod_calls) == 4)
    assert (cluster.pod_calls, cluster.pod.loss) == (["list", "10", "11", "20"], None)


@pytest.mark.parametrize(("code", "then"), [(403, ["10"]), (429, ["10"]), (504, ["list", "10"])])
async def test_only_a_refusal_that_may_be_about_the_version_costs_a_list(cluster, code, then):
    cluster.refusals = [code]
    cluster.send(None)
    await until(lambda: len(cluster.pod_calls) == 3 + len(then))
    assert cluster.pod_calls[3:] == then


async def test_a_pod_that_was_deleted_while_the_version_expired_is_found_gone(cluster):
    cluster.items["pods"], cluster.version = [], "30"
    cluster.send(event("ERROR", {"code": 410, "message": "too old"}), None)
    await until(lambda: cluster.pod.loss and "30" in cluster.pod_calls)
    assert cluster.pod_calls[:4] == ["list", "10", "list", "30"]


async def test_a_list_is_a_sign_of_life_only_while_it_gets_further(connect, monkeypatch):
    monkeypatch.setattr(pod_watch, "FIRST_RETRY_S", 0)
    lengths, signs, sight = [2, 2, 1, 3], [], Sight()
    monkeypatch.setattr(sight, "note_event", lambda *_: signs.append(len(lengths)))

    async def answer(request):
        page = int(request.query.get("continue", 0))
        if lengths and page < lengths[0]:
            metadata = {"resourceVersion": "1", "continue": str(page + 1)}
            return web.json_response({"items": [], "metadata": metadata})
        del lengths[:1]
        return web.json_response({"message": "the token has expired"}, status=410)

    watch = pod_watch.PodWatch(await connect(answer), Jobs([None]), sight, None)
    running = asyncio.create_task(watch.run_forever())
    await until(lambda: not lengths)
    await tasks.cancel(running)
    assert signs == [4, 4, 1]  # both pages of the first list, and the third of the last


async def test_an_error_that_ends_kopf_starts_all_watches_again(cluster, caplog):
    cluster.send(event("ERROR", {"code": 500, "message": "broken"}), None, resource=names.PLURAL)
    await until(lambda: cluster.pod_calls.count("list") == 2)
    assert "the watches have ended" in caplog.text


def job_at(version, **metadata):
    return JOB | {"metadata": JOB["metadata"] | {"resourceVersion": str(version)} | metadata}


def outage(cluster):
    cluster.refusals = [503]
    cluster.send(None)


@pytest.mark.parametrize("version", ["8", "1000"], ids=["as it was", "raised"])
async def test_a_restore_takes_the_caches_back(cluster, version):
    cluster.send(event("ADDED", job_at(20, uid="later", name="k")), resource=names.PLURAL)
    cluster.send(event("DELETED", pod(21, "node")))
    await until(lambda: len(cluster.jobs) == 2 and cluster.pod.loss)
    cluster.items, cluster.version = {names.PLURAL: [job_at(4)], "pods": [pod(7)]}, version
    outage(cluster)
    await until(lambda: cluster.jobs.versions(routes.Route("pods")) == {"u": 7})
    await until(lambda: len(cluster.jobs) == 1)
    await until(lambda: cluster.jobs.versions(routes.Route(names.PLURAL)).get("job") == 4)
    assert (cluster.pod.node, cluster.pod.loss, cluster.jobs.fresh_starts) == (None, None, 1)


async def test_a_restore_brings_a_deleted_job_back(cluster):
    await until(lambda: len(cluster.jobs) == 1)
    cluster.send(event("DELETED", job_at(9)), resource=names.PLURAL)
    await until(lambda: not len(cluster.jobs))
    outage(cluster)
    await until(lambda: len(cluster.jobs) == 1)


async def test_a_watch_from_a_version_that_is_yet_to_come_is_started_again(cluster):
    cluster.send(event("BOOKMARK", {"metadata": {"resourceVersion": "500"}}), None)
    await until(lambda: "500" in cluster.pod_calls)
    cluster.sight.note_answer(routes.Route("pods"), 0, 0, to_list=False)  # no answer, for once
    cluster.send(None)
    await until(lambda: cluster.pod_calls[-3:] == ["500", "list", "10"])


async def test_kopf_pauses_between_watches_that_end_at_once(cluster, monkeypatch):
    monkeypatch.setattr(kopf_watch, "WATCH_GAP_S", 0.05)
    cluster.send(*[None] * 9, resource=names.PLURAL)
    await until(lambda: len(cluster.job_watches) == 10)
    assert cluster.job_watches[-1] - cluster.job_watches[1] > 4 * 0.05
