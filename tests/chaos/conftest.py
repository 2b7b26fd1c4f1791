import pytest

from tests.e2e.conftest import api, jobs, namespace, operator, operator_process, stopped_operator

__all__ = ["api", "jobs", "namespace", "operator", "operator_process", "stopped_operator"]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "chaos").mkdir()
    return tmp_path / "chaos"
