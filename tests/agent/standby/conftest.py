"""Programs of small installed libraries, which import in no time."""

import os
import signal
import sys
import textwrap

import pytest

from tests.agent import harness
from trainshed.agent.process import processes
from trainshed.protocol import messages

# `FAULT` is code that runs while a standby, and only a standby, imports it.
LIBRARY = """
import os, time
import dependency

AHEAD = os.readlink("/proc/self/fd/1").startswith("/memfd:")
SETTING = os.environ.get("SETTING")
if AHEAD:
    with open(os.environ["SHARED"] + "/standbys", "a") as file:
        print(os.getpid(), file=file)
    exec(os.environ.get("FAULT", ""))
"""
SITE = {
    "library/__init__.py": LIBRARY,
    "library/lazy.py": "import os\nAHEAD = os.readlink('/proc/self/fd/1').startswith('/memfd:')",
    "dependency.py": "import os\nAHEAD = os.readlink('/proc/self/fd/1').startswith('/memfd:')\n"
    "ORIGIN = 'installed'",
}
PRELUDE = """
import os, sys, helpers
ATTEMPT = int(os.environ["TORCHELASTIC_RESTART_COUNT"]) + 1
NAME = f"{ATTEMPT}-{os.environ['RANK']}"
with open(f"{helpers.SHARED}/runs-{NAME}", "a") as file:
    file.write(".")
seen = {}
recorder = sys.modules["trainshed.standby.recorder"]
recorder.SETTLE_S = 600
"""
TELL = """
recorder.SETTLE_S = 0
seen |= {"warm": library.AHEAD, "pid": os.getpid(), "setting": library.SETTING}
helpers.put(NAME, seen | {"origin": library.dependency.ORIGIN})
helpers.get(f"go-{ATTEMPT}")
"""
# The agent's archive, with some constants changed.
AGENT = """
import runpy, sys
from trainshed.agent.standby import memory, pool, standby
pool.ASK_INTERVAL_S = 0.05
{}
runpy.run_path(sys.argv[1], {{}}, "__main__")
"""


class Job:
    def __init__(self, group, site):
        self.group = group
        self.site = site

    def state(self, pod=0):
        return self.group[pod].operator.states[-1]

    async def until(self, condition):
        return await harness.until(condition, lambda: f"{self.state()}\n{self.group.logs()}")

    async def ready(self, pod=0):
        await self.until(lambda: self.state(pod).standby.ready)

    async def problem(self):
        return await self.until(lambda: self.state().standby.problem)

    async def begin(self, attempt=1, rank=0):
        self.group.order_run(attempt)
        return await self.group.get(f"{attempt}-{rank}")

    async def restart(self, attempt=2, rank=0):
        self.group.order_stop(attempt - 1)
        await self.group.ended(attempt - 1)
        return await self.begin(attempt, rank)

    async def warm_up(self):
        assert not (await self.begin())["warm"]
        for pod in range(len(self.group.agents)):
            await self.ready(pod)
        return self

    def runs(self, attempt, rank=0):
        """How often the program's first lines have run."""
        return len((self.group.shared / f"runs-{attempt}-{rank}").read_text())

    def standbys(self):
        """All that have begun to import the library."""
        file = self.group.shared / "standbys"
        return [int(pid) for pid in file.read_text().split()] if file.exists() else []

    async def kill(self, pid):
        os.kill(pid, signal.SIGKILL)
        await self.gone(pid)

    async def gone(self, pid):
        """An orphan stays a zombie where nothing reaps it."""
        await self.until(lambda: not (found := processes.status(pid)) or found.state == "Z")

    def teach(self, spare, pod=0):
        agent = self.group[pod]
        teacher = messages.Teacher(pod=agent.name, host=agent.host, port=agent.port)
        spare.operator.order("stop", 0, teacher=teacher)


@pytest.fixture
def job(pods, tmp_path):
    async def start(before="", after="", end="", *, installed=None, agent="", count=1, **options):
        site = tmp_path / "site-packages"
        for name, text in (SITE | (installed or {})).items():
            (site / name).parent.mkdir(parents=True, exist_ok=True)
            (site / name).write_text(textwrap.dedent(text))
        parts = [PRELUDE, before, "import library", after, TELL, end]
        files = {"train.py": "\n".join(map(textwrap.dedent, parts))} | options.pop("files", {})
        group = await pods.start(
            count,
            files=files,
            env={"PYTHONPATH": str(site)} | options.pop("env", {}),
            python=[sys.executable, "-c", AGENT.format(agent)],
            **{"command": ["python", "train.py"]} | options,
        )
        return Job(group, site)

    return start
