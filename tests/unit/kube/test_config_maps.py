"""Which jobs share a ConfigMap, and which one a pod mounts."""

import asyncio
import base64
import dataclasses
import json
import random

import pytest

from tests.unit.builders import make_job
from tests.unit.kube.test_scheduling import FIRST_POD, TableClient, job_with, writer
from trainshed.protocol import job as pod_layout
from trainshed_operator.kube.client import ApiError, NotLeaderError
from trainshed_operator.kube.config_maps import SharedConfigMaps
from trainshed_operator.workers.manifests import assets, pod_manifest
from trainshed_operator.workers.manifests.settings import PodSettings


class Recorder:
    def __init__(self, behind=True, error=None):
        self.behind, self.error, self.made = behind, error, {}

    def is_behind(self):
        return self.behind

    async def create(self, path, body):
        await asyncio.sleep(0)
        if self.error:
            raise self.error
        assert f"/{body['metadata']['namespace']}/" in path
        self.made[body["metadata"]["name"]] = body


def own_config_map(number, namespace="team", kib=0):
    noise = base64.b64encode(random.Random(number).randbytes(kib << 10)).decode()
    job = make_job(f"job-{number}", files={"noise": noise})
    job = dataclasses.replace(job, uid=f"uid-{number}", namespace=namespace)
    return assets.config_map(job, PodSettings(), pod_manifest.build(job, PodSettings(), 0, "pod"))


async def join_all(api, config_maps):
    shared = SharedConfigMaps()
    return await asyncio.gather(*(shared.join(api, own) for own in config_maps))


async def test_a_job_makes_its_own_while_the_operator_keeps_up():
    api = Recorder(behind=False)
    assert await join_all(api, [own_config_map(n) for n in range(3)]) == [None] * 3
    assert not api.made


@pytest.mark.parametrize("seed", range(3))
async def test_each_job_owns_one_that_fits_and_holds_its_document(seed):
    api, chance = Recorder(), random.Random(seed)
    sizes = [0] * 150 + [100, 300, 400, 700]
    chance.shuffle(sizes)
    owns = [own_config_map(n, chance.choice("ab"), kib) for n, kib in enumerate(sizes)]
    for own, name in zip(owns, await join_all(api, owns), strict=True):
        metadata, files = api.made[name]["metadata"], api.made[name]["binaryData"]
        uid = own["metadata"]["ownerReferences"][0]["uid"]
        assert files[uid] == own["binaryData"][pod_layout.JOB_FILE]
        assert metadata["namespace"] == own["metadata"]["namespace"]
        assert uid in [owner["uid"] for owner in metadata["ownerReferences"]]
    assert len(api.made) < 12
    for made in api.made.values():
        assert sum(len(base64.b64decode(file)) for file in made["binaryData"].values()) <= 1 << 20
        assert len(made["metadata"]["ownerReferences"]) <= assets.MOST_SHARERS


@pytest.mark.parametrize("error", [ApiError(403, "label required"), NotLeaderError()])
async def test_a_refusal_leaves_each_job_to_make_its_own(error):
    owns = [own_config_map(n) for n in range(3)]
    assert await join_all(Recorder(error=error), owns) == [None] * 3


class Namespace(TableClient):
    """The operator is behind, and the quota of ConfigMaps may be full."""

    def __init__(self):
        super().__init__()
        self.full, self.config_maps, self.mounted = False, set(), None

    def is_behind(self):
        return True

    async def _send(self, method, resource_path, body, query, headers):
        if resource_path.endswith("/configmaps"):
            if self.full:
                return 403, "", json.dumps({"message": "exceeded quota: few"}).encode()
            self.config_maps.add(body["metadata"]["name"])
        elif resource_path.endswith("/pods") and "dryRun" not in query:
            volumes = body["spec"]["volumes"]
            (self.mounted,) = (each["configMap"]["name"] for each in volumes if "configMap" in each)
        return await super()._send(method, resource_path, body, query, headers)


async def test_an_edit_that_was_refused_and_undone_leaves_the_pods_a_config_map():
    api, job, edited = Namespace(), job_with(), job_with()
    edited.status.controller.pods = job.status.controller.pods.model_copy(update={"revision": "e"})
    pods = writer(job, api)
    assert await pods.create(job, FIRST_POD) is None
    api.full = True
    assert "exceeded quota" in (await pods.create(edited, FIRST_POD)).message
    api.full = False
    assert await pods.create(job, FIRST_POD) is None
    assert api.mounted in api.config_maps


async def test_a_config_map_that_a_full_quota_hid_is_asked_for_again_with_the_next_pod():
    api, resumed = Namespace(), job_with(attempt=1)
    pods, api.full = writer(resumed, api), True
    assert await pods.create(resumed, FIRST_POD) is None
    api.full = False
    assert await pods.create(resumed, FIRST_POD) is None
    assert api.mounted in api.config_maps
