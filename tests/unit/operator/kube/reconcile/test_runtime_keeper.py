"""When a job looks for its runtime, with an API server that has only runtimes and their copies."""

import asyncio
import dataclasses
import datetime
import json
import types

import pytest

from tests.unit.builders import make_job
from trainshed_operator.api.status import Status
from trainshed_operator.kube.api.client import ApiError, Client
from trainshed_operator.kube.cache.runtime_lists import RuntimeLists
from trainshed_operator.kube.reconcile.runtime_keeper import RuntimeKeeper
from trainshed_operator.workers.manifests.settings import PodSettings

NOW = datetime.datetime(2030, 1, 1, tzinfo=datetime.UTC)


class Server(Client):
    def __init__(self):
        super().__init__()
        self.runtimes, self.copies, self.lists, self.cluster_code = [], {}, 0, 200
        self.services = types.SimpleNamespace(
            client=self, runtimes=RuntimeLists(), pod_settings=PodSettings()
        )

    def offer(self, image):
        spec = {"default": True, "image": image}
        self.runtimes = [{"kind": "TrainRuntime", "metadata": {"name": "ours"}, "spec": spec}]

    async def _send(self, method, resource_path, body, query, headers):
        await asyncio.sleep(0)
        code, name = 200, resource_path.rpartition("/")[2]
        if method == "POST":
            self.copies[body["metadata"]["name"]] = body
        elif name.endswith("trainruntimes"):
            self.lists += 1
            code, items = (200, self.runtimes) if name[0] == "t" else (self.cluster_code, [])
            body = {"metadata": {"resourceVersion": "1"}, "items": items}
        else:
            body = self.copies[name]
        return code, "", json.dumps(body).encode()

    def keeper(self):
        return RuntimeKeeper(self.services)


async def test_a_default_that_comes_while_the_pods_start_is_seen_before_the_workers_do():
    server, job = Server(), make_job()
    keeper = server.keeper()
    assert (await keeper.attach(job, NOW)).runtime is None
    server.offer("theirs")
    assert await keeper.is_outdated(job, Status(attempt=1))
    assert (await keeper.attach(job, NOW)).runtime.spec.image == "theirs"
    assert not await keeper.is_outdated(job, Status(attempt=1))


async def test_a_job_that_waits_with_pods_outlasts_its_runtimes_deletion_and_a_takeover():
    server = Server()
    server.offer("theirs")
    taken = (await server.keeper().attach(make_job(), NOW)).runtime.taken
    server.runtimes = []
    job = make_job(status=Status(runtime=taken))
    assert (await server.keeper().attach(job, NOW)).runtime.spec.image == "theirs"
    renamed = dataclasses.replace(job, spec=make_job(runtimeRef={"name": "other"}).spec)
    assert "no TrainRuntime other" in (await server.keeper().attach(renamed, NOW)).runtime_problem


async def test_a_job_that_started_with_none_never_looks():
    server = Server()
    server.offer("theirs")
    keeper = server.keeper()
    assert (await keeper.attach(make_job(status=Status(attempt=1)), NOW)).runtime is None
    assert (server.lists, keeper.look_again_at) == (0, None)


async def test_jobs_that_come_together_share_their_lists():
    server = Server()
    await asyncio.gather(*(server.keeper().attach(make_job(), NOW) for _ in range(50)))
    assert server.lists == 2


async def test_an_operator_with_no_right_across_the_cluster_says_so_to_those_that_need_it():
    server = Server()
    server.cluster_code = 403
    assert (await server.keeper().attach(make_job(), NOW)).runtime_problem is None
    named = await server.keeper().attach(make_job(runtimeRef={"name": "shared"}), NOW)
    assert "the operator may not list clustertrainruntimes" in named.runtime_problem


async def test_an_outage_is_not_taken_for_the_lack_of_a_default():
    server = Server()
    server.cluster_code = 503
    with pytest.raises(ApiError):
        await server.keeper().attach(make_job(), NOW)
