"""What a path on the API server is about."""

import re
from typing import NamedTuple

# Not anchored at the start, since a proxy may serve the cluster under a prefix.
_PATH = re.compile(
    r"/(api/v1|apis/[^/]+/[^/]+)(/namespaces/(?P<namespace>[^/]+))?"
    r"/(?P<plural>[^/]+)(/[^/]+(?P<subresource>/[^/]+)?)?$"
)


class Route(NamedTuple):
    resource: str  # as in "pods" or "trainjobs/status"
    namespace: str | None = None

    def __str__(self) -> str:
        return f"{self.resource} in {self.namespace}" if self.namespace else self.resource


NODES = Route("nodes")


def parse(path: str) -> Route:
    if match := _PATH.search(path):
        return Route(match["plural"] + (match["subresource"] or ""), match["namespace"])
    return Route("discovery")
