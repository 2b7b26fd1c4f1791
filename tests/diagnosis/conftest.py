from tests.e2e.conftest import api, jobs, namespace, operator, operator_process, stopped_operator

__all__ = ["api", "jobs", "namespace", "operator", "operator_process", "stopped_operator"]
