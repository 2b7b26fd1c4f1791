"""Each test has a cluster of its own, so the chart's operator never meets another test's."""

import pytest

from tests.deploy.tools import SANDBOX, run

pytestmark = pytest.mark.timeout(900)


def test_the_demo_passes():
    assert run(SANDBOX, "run", "hack/demo").count("after one killed worker: test accuracy") == 2


def test_the_chart_adopts_a_crd_and_leaves_the_jobs_when_uninstalled():
    script = """
        kubectl apply -f crds/
        # Discovery lags behind the CRD's Established condition.
        until kubectl get trainjobs.trainshed.dev; do sleep 0.2; done
        kubectl apply -f examples/digits/trainjob.yaml
        hack/install-chart --wait=hookOnly --set nodeSelector.no-such=node
        helm uninstall trainshed --namespace trainshed-system --wait
        kubectl get trainjobs.trainshed.dev --output name
    """
    assert run(SANDBOX, "run", "sh", "-ec", script).endswith("trainjob.trainshed.dev/digits\n")
