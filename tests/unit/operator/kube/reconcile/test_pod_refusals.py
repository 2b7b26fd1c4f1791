"""What the pod writer makes of a job's runtime and its claims, when the API server says no."""

import dataclasses
import datetime
import json

import pytest

from tests.unit.operator.kube.gangs.test_scheduling import FIRST_POD, TableClient, job_with, writer
from tests.unit.operator.workers.manifests.test_pod_manifest import GPU, trainer_with
from tests.unit.operator.workers.manifests.test_runtimes import body
from trainshed_operator.api.runtime import Runtime
from trainshed_operator.api.status import PodSet
from trainshed_operator.workers.manifests import resources, template
from trainshed_operator.workers.manifests.settings import PodSettings


class Cluster(TableClient):
    """It refuses a request above its limit, and has only the given objects of DRA."""

    def __init__(self, objects=None):
        super().__init__()
        self.objects, self.trainer = objects or {}, None

    async def _send(self, method, resource_path, body, query, headers):
        if path := resource_path.partition("/resource.k8s.io/")[2]:
            found = self.objects.get(path)
            return 200 if found else 404, "", json.dumps(found or {}).encode()
        if resource_path.endswith("/pods"):
            self.trainer = template.trainer(body)
            limit = self.trainer["resources"]["limits"].get("cpu")
            if limit == "1" and resources.requested(self.trainer, "cpu") > 1:
                message = "must be less than or equal to cpu limit of 1"
                return 422, "", json.dumps({"message": message}).encode()
        return await super()._send(method, resource_path, body, query, headers)


def on_runtime(job, **amounts):
    shared = body(podTemplate=trainer_with(resources=amounts))
    runtime = Runtime.parse(shared, job.child_prefix, by_default=True)
    job.status.controller.pods = PodSet(count=1, revision=runtime.taken.digest)
    job.status.controller.gpu_defaults = PodSettings().gpu_defaults
    return dataclasses.replace(job, runtime=runtime)


async def test_a_mended_runtime_leaves_no_limit_behind():
    api, slipped = Cluster(), on_runtime(job_with(), requests={"cpu": "4"}, limits={"cpu": "1"})
    pods = writer(slipped, api)
    assert "TrainRuntime ours is invalid" in (await pods.create(slipped, FIRST_POD)).message
    assert await pods.create(on_runtime(job_with(), requests={"cpu": "4"}), FIRST_POD) is None
    assert api.trainer["resources"]["limits"] == {}


async def test_a_runtime_is_not_blamed_for_a_job_with_more_workers_than_gpus():
    job = on_runtime(job_with(scalingConfig={"numWorkers": 2, "workersPerPod": 2}), limits={GPU: 1})
    job.status.workers_per_pod = 2
    refusal = await writer(job, Cluster()).create(job, FIRST_POD)
    assert refusal.invalid
    assert "cannot be shared equally" in refusal.message


async def test_a_new_job_whose_rule_names_an_unknown_sidecar_waits_for_a_default_runtime():
    codes = {"containerName": "logs", "operator": "In", "values": [3]}
    job = job_with(podFailurePolicy={"rules": [{"action": "Ignore", "onExitCodes": codes}]})
    job = dataclasses.replace(job, created=datetime.datetime.now(datetime.UTC).isoformat())
    refusal = await writer(job, Cluster()).create(job, FIRST_POD)
    assert "waiting a moment for a default runtime" in refusal.message


TWO = {"deviceClassName": "large", "count": 2}


@pytest.mark.parametrize(
    ("version", "asked"),
    [("v1", {"exactly": TWO}), ("v1beta2", {"exactly": TWO}), ("v1beta1", TWO)],
)
async def test_a_templates_claims_are_counted_in_whichever_version_is_served(version, asked):
    pod = trainer_with(resources={"claims": [{"name": "mine"}]})
    pod["spec"]["resourceClaims"] = [{"name": "mine", "resourceClaimTemplateName": "two"}]
    job = job_with(podTemplate=pod)
    job.status.controller.gpu_defaults = PodSettings().gpu_defaults
    claim = {"devices": {"requests": [{"name": "gpus", **asked}]}}
    selector = {"cel": {"expression": "device.driver == 'gpu.nvidia.com'"}}
    api = Cluster(
        {
            f"{version}/namespaces/team/resourceclaimtemplates/two": {"spec": {"spec": claim}},
            f"{version}/deviceclasses/large": {"spec": {"selectors": [selector]}},
        }
    )
    assert await writer(job, api).create(job, FIRST_POD) is None
    assert resources.granted(api.trainer) == (2, "gpu.nvidia.com")
