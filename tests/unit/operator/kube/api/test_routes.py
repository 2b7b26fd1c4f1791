import pytest

from trainshed_operator.kube.api import routes
from trainshed_operator.kube.api.routes import Route


@pytest.mark.parametrize(
    ("path", "route"),
    [
        ("/api/v1/nodes", Route("nodes")),
        ("/api/v1/namespaces", Route("namespaces")),
        ("/api/v1/namespaces/team/pods/status", Route("pods", "team")),
        ("/apis/g/v1/namespaces/api/trainjobs/v1/status", Route("trainjobs/status", "api")),
        ("/k8s/clusters/c-1/api/v1/namespaces/team/pods", Route("pods", "team")),
        ("/apis/trainshed.dev/v1alpha1", Route("discovery")),
    ],
)
def test_no_name_gets_into_a_metrics_label(path, route):
    assert routes.parse(path) == route
