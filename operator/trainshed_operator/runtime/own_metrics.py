"""The operator's metrics about itself. Those about jobs are in `callbacks.metrics`."""

from prometheus_client import Counter, Gauge, Histogram

_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60)

LEADER = Gauge("trainshed_operator_leader", "1 on the replica that holds the Lease.")
JOBS = Gauge("trainshed_operator_jobs", "TrainJobs in this replica's cache.")
TROUBLES = Gauge(
    "trainshed_operator_troubles", "Problems that the health checks of this replica find."
)
QUEUE_DEPTH = Gauge("trainshed_operator_queue_depth", "Jobs that wait for a reconcile pass.")
QUEUE_WAIT = Histogram(
    "trainshed_operator_queue_wait_seconds",
    "Time from a change to the pass that sees it.",
    buckets=_BUCKETS,
)
RECONCILE = Histogram(
    "trainshed_operator_reconcile_seconds",
    "Time that a pass takes, with its API calls and hooks.",
    buckets=_BUCKETS,
)
RECONCILE_ERRORS = Counter(
    "trainshed_operator_reconcile_errors", "Passes that failed and will be tried again."
)
_API_REQUESTS = Counter(
    "trainshed_operator_api_requests",
    "Calls on the API server. Code 0 means that there was no answer.",
    ("method", "resource", "code"),
)
_API_SECONDS = Histogram(
    "trainshed_operator_api_request_seconds",
    "Time that the API server takes to answer; for a watch, to accept it.",
    ("method",),
    buckets=_BUCKETS,
)


def count_request(method: str, resource: str, code: int, seconds: float) -> None:
    _API_REQUESTS.labels(method, resource, code).inc()
    _API_SECONDS.labels(method).observe(seconds)
