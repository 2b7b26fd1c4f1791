"""When a job looks for its runtime, with an API server that has only runtimes and their copies."""

import asyncio
import dataclasses
import datetime
import json
import types

import pytest

from tests.unit.builders import make_job
from trainshed_operator.api import names
from trainshed_operator.api.runtime_ref import PLURALS
from trainshed_operator.api.status import Status
from trainshed_operator.kube.api.client import ApiError, Client
from trainshed_operator.kube.cache.runtime_lists import RuntimeLists
from trainshed_operator.kube.reconcile import storage_requests
from trainshed_operator.kube.reconcile.runtime_keeper import RuntimeKeeper
from trainshed_operator.workers.keys import Keys
from trainshed_operator.workers.manifests.settings import PodSettings

NOW = datetime.datetime(2030, 1, 1, tzinfo=datetime.UTC)


class Server(Client):
    def __init__(self):
        super().__init__()
        self.runtimes, self.copies, self.lists, self.cluster_code = [], {}, 0, 200
        self.own_code, self.served, self.events = 200, PLURALS.values(), []
        self.room, self.status = 100, None  # for copies, and of a storage request
        self.services = types.SimpleNamespace(
            client=self,
            runtimes=RuntimeLists(),
            pod_settings=PodSettings(default_storage="s3://bucket"),
            keys=Keys(b"master"),
            post_event=self.events.append,
        )

    def offer(self, image):
        spec = {"default": True, "image": image}
        self.runtimes = [{"kind": "TrainRuntime", "metadata": {"name": "ours"}, "spec": spec}]

    async def _send(self, method, resource_path, body, query, headers):
        await asyncio.sleep(0)
        code, name = 200, resource_path.rpartition("/")[2]
        if method == "PUT":
            self.status = body["status"]
        elif method == "POST" and len(self.copies) == self.room:
            code, body = 403, {"message": "exceeded quota: few"}
        elif method == "POST":
            self.copies[body["metadata"]["name"]] = body
        elif name.endswith("trainruntimes"):
            self.lists += 1
            is_own = name == "trainruntimes"
            code, items = (self.own_code, self.runtimes) if is_own else (self.cluster_code, [])
            body = {"metadata": {"resourceVersion": "1"}, "items": items}
        elif name == names.VERSION:
            body = {"resources": [{"name": plural} for plural in self.served]}
        else:
            code, body = (200, self.copies[name]) if name in self.copies else (404, {})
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


async def test_a_job_is_told_once_that_the_clusters_default_is_out_of_sight():
    server = Server()
    server.cluster_code, keeper = 403, server.keeper()
    for hours in (0, 1):
        await keeper.attach(make_job(), NOW + datetime.timedelta(hours=hours))
    assert [event.reason for event in server.events] == ["ClusterRuntimesUnread"]


async def test_a_job_waits_while_its_namespaces_default_is_out_of_sight():
    server = Server()
    server.offer("theirs")
    server.own_code, keeper = 403, server.keeper()
    assert "may not list trainruntimes" in (await keeper.look(make_job())).runtime_problem
    assert (await keeper.look(make_job(runtimeRef={"name": "none"}))).runtime_problem is None
    server.own_code = 200
    assert (await keeper.look(make_job())).runtime.spec.image == "theirs"


async def test_no_right_is_needed_to_runtimes_whose_crds_are_not_installed():
    server = Server()
    server.own_code, server.cluster_code, server.served = 403, 403, [names.PLURAL]
    assert (await server.keeper().attach(make_job(), NOW)).runtime_problem is None
    assert not server.events


async def test_a_storage_request_with_a_garbled_runtime_is_answered():
    server = Server()
    told = {"kind": "TrainRuntime", "name": "No name", "revision": "a-runtime-01234567"}
    job = dataclasses.replace(make_job(), annotations={names.RUNTIME_ANNOTATION: json.dumps(told)})
    await storage_requests.answer(job, server.services)
    assert "is not a job's status.runtime" in server.status["message"]


async def test_a_storage_request_is_told_that_its_answer_cannot_be_stored():
    server = Server()
    server.offer("theirs")
    server.room = 1
    await storage_requests.answer(make_job(), server.services)
    assert (server.status["state"], server.status["message"]) == ("Errored", "exceeded quota: few")


async def test_an_outage_is_not_taken_for_the_lack_of_a_default():
    server = Server()
    server.cluster_code = 503
    with pytest.raises(ApiError):
        await server.keeper().attach(make_job(), NOW)
