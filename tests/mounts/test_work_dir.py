"""The suites of the working directory, with each pod on its own node's mount."""

from tests.agent.workdir.test_copies import *  # noqa: F403
from tests.agent.workdir.test_work_dir import *  # noqa: F403
