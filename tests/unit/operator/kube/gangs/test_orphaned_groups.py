"""When pods are listed in search of the queued groups of deleted jobs."""

import asyncio
import types

import pytest
from aiohttp import web

from tests.unit.operator.kube.cache import test_pod_cache
from tests.unit.operator.kube.watch.test_watches import until
from trainshed_operator.api import names
from trainshed_operator.callbacks.schedulers import KueueCallback
from trainshed_operator.kube.cache.pod_cache import PodCache
from trainshed_operator.kube.gangs import orphaned_groups
from trainshed_operator.runtime import tasks

WORKLOAD = "/apis/kueue.x-k8s.io/v1beta2/namespaces/team/workloads/group"


def queued_pod(version, **metadata):
    pod = test_pod_cache.pod(version)
    pod["metadata"] |= metadata | {
        "annotations": {names.GROUPS_ANNOTATION: "kueue=group"},
        "finalizers": [KueueCallback.finalizer],
    }
    return pod


def deleted_pod(**metadata):
    return queued_pod(2, deletionTimestamp="2030-01-01T00:01:00Z", **metadata)


class Cluster(PodCache):
    """An API server with no jobs, and a cache that counts the rounds in which it is read."""

    def __init__(self):
        super().__init__()
        self.pods, self.deleted = [], []
        self.rounds = self.lists = self.outages = 0

    def __iter__(self):
        self.rounds += 1
        return super().__iter__()

    async def some_rounds(self):
        enough = self.rounds + 5
        await until(lambda: self.rounds > enough)

    async def answer(self, request):
        if self.outages:
            self.outages -= 1
            return web.Response(status=500)
        if request.method == "DELETE":
            self.deleted.append(request.path)
        is_pods = request.path.endswith("/pods")
        self.lists += is_pods
        listing = {"metadata": {"resourceVersion": "9"}, "items": self.pods if is_pods else []}
        return web.json_response(listing | {"resources": [{"name": "workloads"}]})


@pytest.fixture
async def lead(connect, monkeypatch):
    monkeypatch.setattr(orphaned_groups, "INTERVAL_S", 0)
    started = []

    async def lead(cluster):
        api = await connect(cluster.answer)
        services = types.SimpleNamespace(client=api, pods=cluster, schedulers=[KueueCallback])
        started.append(asyncio.create_task(orphaned_groups.release_forever(services, [None])))
        await cluster.some_rounds()

    yield lead
    await tasks.cancel(*started)


@pytest.mark.parametrize("outages", [0, 2])
async def test_pods_that_no_queue_holds_are_listed_once(lead, outages):
    cluster = Cluster()
    cluster.pods, cluster.outages = [test_pod_cache.pod(1)], outages
    cluster.note(cluster.pods[0])
    await lead(cluster)
    assert (cluster.lists, cluster.deleted) == (1, [])


async def test_a_group_that_comes_later_is_released_and_then_the_lists_end(lead):
    cluster = Cluster()
    await lead(cluster)
    cluster.pods = [deleted_pod()]
    cluster.note(deleted_pod())
    await until(lambda: WORKLOAD in cluster.deleted)

    cluster.pods = []
    cluster.note(deleted_pod(), gone=True)
    await cluster.some_rounds()
    lists = cluster.lists
    await cluster.some_rounds()
    assert cluster.lists == lists


async def test_a_pod_that_has_lost_its_owner_is_released_once_it_is_deleted(lead):
    cluster = Cluster()
    cluster.pods = [queued_pod(1, ownerReferences=[])]
    await lead(cluster)
    assert cluster.deleted == []
    cluster.pods = [deleted_pod(ownerReferences=[])]
    await until(lambda: WORKLOAD in cluster.deleted)
