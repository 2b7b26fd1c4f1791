"""The suites of real agents that keep a run, with each pod on its own node's mount."""

from tests.agent.conftest import start
from tests.agent.training.test_async import *  # noqa: F403
from tests.agent.training.test_reports import *  # noqa: F403
from tests.mounts.test_checkpoints import mount

__all__ = ["mount", "start"]
