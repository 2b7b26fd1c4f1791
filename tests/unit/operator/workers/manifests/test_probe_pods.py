import dataclasses
import json

from tests.unit.builders import make_job
from trainshed_operator.api import names
from trainshed_operator.api.status import Status
from trainshed_operator.workers.manifests import pod_manifest
from trainshed_operator.workers.manifests.settings import PodSettings

DEVICES = {"limits": {"amd.com/gpu": 8, "rdma/hca": 1}, "claims": [{"name": "gpu"}]}
TEMPLATE = {
    "spec": {
        "resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "one"}],
        "initContainers": [{"name": "first", "image": "any", "resources": DEVICES}],
        "containers": [{"name": "trainer", "resources": DEVICES}],
    }
}


def test_a_probe_holds_none_of_its_templates_devices_but_tolerates_their_nodes():
    job = make_job(status=Status(image="any"), podTemplate=TEMPLATE)
    job = dataclasses.replace(job, labels={names.PROBE_LABEL: "true"})
    spec = pod_manifest.build(job, PodSettings(), 0, "job-0-0")["spec"]
    assert "amd.com/gpu" in [toleration["key"] for toleration in spec.pop("tolerations")]
    assert not any(word in json.dumps(spec) for word in ("amd.com", "rdma", "laims"))
