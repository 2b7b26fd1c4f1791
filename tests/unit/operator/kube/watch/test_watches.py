"""The watches and the resync, against a server on loopback."""

import asyncio
import collections
import json

import pytest
from aiohttp import web

from tests.unit.operator.kube.cache.test_pod_cache import pod
from trainshed_operator.api import names
from trainshed_operator.controller.core.observation import Stage
from trainshed_operator.kube.api import routes
from trainshed_operator.kube.reconcile.jobs import Jobs
from trainshed_operator.kube.watch import resync, watches
from trainshed_operator.kube.watch.watch_health import WatchHealth
from trainshed_operator.runtime import clock, tasks

JOB = {
    "metadata": {"name": "j", "namespace": "team", "uid": "job", "generation": 1}
    | {"resourceVersion": "5"},
    "spec": {"command": ["true"]},
}
RESOURCE = {"name": names.PLURAL, "singularName": "trainjob", "kind": names.KIND}
# kopf starts no watch before it has found this kind, even one of the whole cluster.
NAMESPACES = {"name": "namespaces", "singularName": "namespace", "kind": "Namespace"}
GROUP_VERSION = {"groupVersion": names.API_VERSION, "version": names.VERSION}
CUT = b"..."  # the connection is lost after a chunk that ends in this
VERBS = {"verbs": ["list", "watch", "patch"]}
DISCOVERY = {
    "/api": {"versions": ["v1"]},
    "/api/v1": {
        "resources": [
            NAMESPACES | {"namespaced": False, "verbs": []},
            {"name": "pods", "singularName": "pod", "kind": "Pod", "namespaced": True} | VERBS,
            {"name": "nodes", "singularName": "node", "kind": "Node", "namespaced": False} | VERBS,
        ]
    },
    "/apis": {
        "groups": [
            {"name": names.GROUP, "versions": [GROUP_VERSION], "preferredVersion": GROUP_VERSION}
        ]
    },
    f"/apis/{names.API_VERSION}": {"resources": [RESOURCE | {"namespaced": True} | VERBS]},
}


class Cluster:
    """It serves one job and one pod, and no nodes."""

    def __init__(self):
        self.items = {names.PLURAL: [JOB], "pods": [pod(10)]}
        self.version = "10"
        self.scripts = collections.defaultdict(asyncio.Queue)  # bytes to send; None ends the watch
        self.methods = set()
        self.refusals = []  # of the next pod watches
        self.pod_calls = []  # "list", or the version that a watch is from
        self.job_watches = []  # when each was opened
        self.jobs, self.watch_health = Jobs([None]), WatchHealth()

    async def answer(self, request):
        self.methods.add(request.method)
        if request.path in DISCOVERY:
            return web.json_response(DISCOVERY[request.path])
        if request.path.endswith(f"/{names.PLURAL}/j"):  # a resync may come before kopf's event
            return web.json_response(next(iter(self.items[names.PLURAL]), JOB))
        resource = routes.parse(request.path).resource
        if resource not in self.items:
            return web.json_response({"message": "forbidden"}, status=403)
        if resource == "pods" and "PartialObject" not in request.headers["Accept"]:
            assert request.query["labelSelector"] == names.JOB_UID_LABEL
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
            if chunk.endswith(CUT):
                request.transport.close()
                break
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


class Resync(resync.Resync):
    is_running = False

    def is_at_rest(self):
        return not (self.is_running or self._hastened.is_set())

    async def _resync(self):
        self.is_running = True
        await super()._resync()
        self.is_running = False


@pytest.fixture
async def cluster(connect, monkeypatch):
    monkeypatch.setattr(watches, "NODES_DENIED_GAP_S", 0.01)
    monkeypatch.setattr(resync, "EVENTS_HEAD_START_S", 0)
    monkeypatch.setattr(resync, "INTERVAL_S", 3600)  # only a re-list brings a resync
    monkeypatch.setattr(Jobs, "tidy", lambda _: None)  # a deleted pod stays, to be looked at
    cluster = Cluster()
    api = await connect(cluster.answer)
    resyncs = Resync(api, cluster.jobs, cluster.watch_health)
    cluster.watches = watches.Watches(api, cluster.jobs, cluster.watch_health, resyncs)
    await cluster.watches.start()
    resyncing = asyncio.create_task(resyncs.run_forever())
    try:
        # The lists do not follow a test's events, so a late first resync would find a restore.
        await until(lambda: cluster.watches.warm.is_set() and resyncs.is_at_rest())
        yield cluster
    finally:
        await tasks.cancel(resyncing)
        await cluster.watches.stop()
    left = [task.get_coro().cr_frame.f_globals["__name__"] for task in asyncio.all_tasks()]
    assert not [name for name in left if name.startswith(("kopf", "trainshed"))]


async def why_broken(cluster):
    return await asyncio.wait_for(cluster.watches.until_broken(), 20)


async def test_the_watches_fill_the_caches_and_follow_changes(cluster):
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


async def test_the_finalizer_of_another_kopf_operator_is_left_alone(cluster):
    marked = pod(11, "node")
    marked["metadata"]["finalizers"] = ["kopf.zalando.org/KopfFinalizerMarker"]
    cluster.send(event("MODIFIED", marked), event("DELETED", pod(12, "node")))
    await until(lambda: cluster.pod.loss)  # an object's events are handled in order
    assert cluster.methods == {"GET"}


async def test_a_watch_goes_on_from_its_last_whole_event_or_bookmark(cluster):
    cluster.send(event("MODIFIED", pod(11)), event("DELETED", pod(12))[:-9] + CUT)
    cluster.send(event("BOOKMARK", {"metadata": {"resourceVersion": "20"}}), None)
    await until(lambda: len(cluster.pod_calls) == 4)
    assert (cluster.pod_calls, cluster.pod.loss) == (["list", "10", "11", "20"], None)


@pytest.mark.parametrize("code", [403, 429, 504])
async def test_a_refusal_that_passes_costs_no_list(cluster, code):
    cluster.refusals = [code]
    cluster.send(None)
    await until(lambda: len(cluster.pod_calls) == 4)
    assert cluster.pod_calls[3:] == ["10"]


async def test_the_right_to_nodes_can_be_given_and_taken_while_the_operator_runs(cluster):
    assert not cluster.jobs.positions.sees_nodes
    cluster.items["nodes"] = []
    await until(lambda: cluster.jobs.positions.sees_nodes)
    del cluster.items["nodes"]
    cluster.send(None, resource="nodes")
    await until(lambda: not cluster.jobs.positions.sees_nodes)


async def test_a_pod_that_was_deleted_while_the_version_expired_is_found_gone(cluster):
    cluster.items["pods"], cluster.version = [], "30"
    cluster.send(event("ERROR", {"code": 410, "message": "too old"}), None)
    await until(lambda: cluster.pod.loss and "30" in cluster.pod_calls)
    assert cluster.pod_calls[:4] == ["list", "10", "list", "30"]


async def test_an_error_that_ends_kopf_is_named(cluster):
    cluster.send(event("ERROR", {"code": 500, "message": "broken"}), None, resource=names.PLURAL)
    assert "broken" in await why_broken(cluster)
    # kopf leaves its other watches running, and counts on the end of the process.
    await tasks.cancel(*(t for t in asyncio.all_tasks() if t.get_name().startswith("watcher for")))


def job_at(version, **metadata):
    return JOB | {"metadata": JOB["metadata"] | {"resourceVersion": str(version)} | metadata}


def outage(cluster):
    cluster.refusals = [503]
    cluster.send(None)


@pytest.mark.parametrize("version", ["8", "1000"], ids=["as it was", "raised"])
async def test_a_restore_is_found_by_versions_that_have_gone_back(cluster, version):
    cluster.send(event("ADDED", job_at(20, uid="later", name="k")), resource=names.PLURAL)
    cluster.send(event("DELETED", pod(21, "node")))
    await until(lambda: len(cluster.jobs) == 2 and cluster.pod.loss)
    cluster.items, cluster.version = {names.PLURAL: [job_at(4)], "pods": [pod(7)]}, version
    outage(cluster)
    assert "has gone back" in await why_broken(cluster)


async def test_a_restore_is_found_by_a_deleted_job_that_is_back(cluster):
    await until(lambda: len(cluster.jobs) == 1)
    cluster.send(event("DELETED", job_at(9)), resource=names.PLURAL)
    await until(lambda: not len(cluster.jobs))
    outage(cluster)
    assert "has gone back" in await why_broken(cluster)


async def test_a_restore_is_found_by_a_watch_from_a_version_that_is_yet_to_come(cluster):
    cluster.send(event("BOOKMARK", {"metadata": {"resourceVersion": "500"}}), None)
    await until(lambda: "500" in cluster.pod_calls)
    cluster.watch_health.note_answer(routes.Route("pods"), 0, clock.now(), to_list=False)
    cluster.send(None)
    assert "has gone back" in await why_broken(cluster)


async def test_kopf_pauses_between_watches_that_end_at_once(cluster, monkeypatch):
    monkeypatch.setattr(watches, "WATCH_GAP_S", 0.05)
    cluster.send(*[None] * 9, resource=names.PLURAL)
    await until(lambda: len(cluster.job_watches) == 10)
    assert cluster.job_watches[-1] - cluster.job_watches[1] > 4 * 0.05
