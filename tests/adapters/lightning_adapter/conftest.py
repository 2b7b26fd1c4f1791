import pytest

from tests.agent import harness


@pytest.fixture
async def pods(tmp_path, monkeypatch):
    monkeypatch.setattr(harness, "TIMEOUT_S", 800)  # one run may cover dozens of cases
    started = harness.Pods(tmp_path)
    yield started
    started.close()
