"""Real agents as subprocesses on loopback, driven over the real protocol as the operator does.

    async def test_something(pods):
        group = await pods.start(2, files={"train.py": SOURCE}, train_loop="train:main")
        states = await group.run()
        assert all(state.succeeded for state in states), group.logs()

`pods` is a fixture. Keywords that `Pods.start` does not name are fields of the `Job`.
With AGENT_PYTHON set to the path of another Python, the agents and their workers run on that.
"""

import asyncio
import contextlib
import functools
import json
import os
import pathlib
import signal
import socket
import subprocess
import sys
import textwrap
import time

import pydantic

from trainshed.agent import paths as agent_paths
from trainshed.agent.process import processes
from trainshed.protocol import bundle, framing, gpus, messages, stream
from trainshed.protocol import job as layout

KEY = b"the job's key"
TIMEOUT_S = 90
PYTHON = os.environ.get("AGENT_PYTHON", sys.executable)

_archive = functools.cache(bundle.build)
_STATE = pydantic.TypeAdapter(messages.AgentState)

# Importable by workers as `helpers` whenever the job has `files`.
HELPERS = '''
import json, os, pathlib, time

SHARED = pathlib.Path(os.environ["SHARED"])

def put(name, value=True):
    """Publish a value, for `Group.get` or another rank's `get`."""
    partial = SHARED / f".{name}.{os.getpid()}"
    partial.write_text(json.dumps(value))
    partial.rename(SHARED / name)

def get(name):
    while not (SHARED / name).exists():
        time.sleep(0.01)
    return json.loads((SHARED / name).read_text())
'''


async def until(condition, describe=lambda: ""):
    """Wait until `condition()` is true, and return its value."""
    deadline = time.monotonic() + TIMEOUT_S
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out\n{describe()}"
        await asyncio.sleep(0.01)
    return value


def is_alive(pid):
    return processes.status(pid) is not None


def reserve_port(host="127.0.0.1"):
    """While this socket is open its port is given to nobody else, yet an agent can listen on it."""
    holder = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    holder.bind((host, 0))
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    return holder


class Operator:
    """One operator connection. `states` holds all that the agent has said on it."""

    def __init__(self, link, agent):
        self.link = link
        self.states = []
        self._agent = agent
        self.listening = asyncio.create_task(self._listen())

    def order(self, verb, attempt, **fields):
        self.link.send(messages.to_json(messages.Order(verb=verb, attempt=attempt, **fields)))

    async def wait_for(self, condition):
        """The latest state that meets `condition`, once there is one."""
        return await until(
            lambda: next(filter(condition, reversed(self.states)), None),
            lambda: f"{self.states}\n{self._agent.log()}",
        )

    async def ended(self, attempt=1):
        return await self.wait_for(lambda s: s.phase == "ended" and s.attempt == attempt)

    def close(self):
        self.listening.cancel()
        self.link.close()

    async def _listen(self):
        with contextlib.suppress(*stream.ERRORS):
            while True:
                self.states.append(_STATE.validate_python(await self.link.receive()))


class Agent:
    """One pod: an agent with its own /trainshed, shared-memory directory and log."""

    def __init__(self, root, job, *, host, port, env, wrapper, python, stdout):
        self.root = root
        self.name = f"{root.name}-{os.getpid()}"  # tests side by side see each other's processes
        self.host = host
        self._reservation = reserve_port(host)
        self.port = port or self._reservation.getsockname()[1]
        self.shm = root / "shm"
        self.operator = None
        self._operators = []
        for directory in ("job", "key", "scratch", "shm", "workingDir"):
            (root / directory).mkdir(parents=True)
        (root / "job" / layout.AGENT_FILE).write_bytes(_archive())
        (root / "job" / layout.JOB_FILE).write_bytes(job.encode())
        (root / "key" / layout.KEY_FILE).write_bytes(KEY)
        (root / "termination-log").touch()
        variables = {
            "PATH": f"{os.path.dirname(PYTHON)}:{os.defpath}",
            "TRAINSHED_TERMINATION_LOG": str(root / "termination-log"),
            agent_paths.ROOT_VARIABLE: str(root),
            layout.PRIVATE_SHM_VARIABLE: str(self.shm),
            layout.POD_NAME_VARIABLE: self.name,
            layout.POD_IP_VARIABLE: host,
            layout.PORT_VARIABLE: str(self.port),
            gpus.CHECK_VARIABLE: "0",  # GPUs are a number here, unless a test says otherwise
        }
        with open(root / "log", "ab") as log:
            self.process = subprocess.Popen(
                [*wrapper, *python, root / "job" / layout.AGENT_FILE],
                env=variables | env,
                cwd=root / "workingDir",
                stdin=subprocess.DEVNULL,
                stdout=stdout or log,
                stderr=log,
                start_new_session=True,
            )

    async def dial(self, role=framing.Role.OPERATOR, key=KEY):
        deadline = time.monotonic() + TIMEOUT_S
        while True:
            try:
                return await stream.dial(self.host, self.port, key=key, pod=self.name, role=role)
            except ConnectionRefusedError:
                assert self.process.poll() is None, self.log()
                assert time.monotonic() < deadline, self.log()
                await asyncio.sleep(0.02)

    async def connect(self):
        """Open another operator connection, which becomes `self.operator`."""
        self.operator = Operator(await self.dial(), self)
        self._operators.append(self.operator)
        await self.operator.wait_for(lambda _: True)
        return self.operator

    def log(self):
        return (self.root / "log").read_text(errors="replace")

    async def logged(self, text):
        await until(lambda: text in self.log(), self.log)

    def termination_message(self):
        return (self.root / "termination-log").read_text()

    async def exit_code(self):
        await until(lambda: self.process.poll() is not None, self.log)
        return self.process.returncode

    def kill(self):
        """End the agent and all below it, as the loss of its pod would."""
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGSTOP)
            everyone = list(filter(None, map(processes.status, processes.visible_pids())))
            doomed = [self.process.pid]
            for parent in doomed:
                doomed += [process.pid for process in everyone if process.parent == parent]
            for pid in doomed:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            self.process.wait()

    def close(self):
        for operator in self._operators:
            operator.close()
        self.kill()
        self._reservation.close()


class Group:
    """The pods of one job. The first is the leader."""

    def __init__(self, agents, job, shared):
        self.agents = agents
        self.job = job
        self.shared = shared

    def __getitem__(self, index):
        return self.agents[index]

    def assignment(self, index, **overrides):
        leader = self.agents[0]
        fields = {
            "world_size": len(self.agents) * self.job.workers_per_pod,
            "pod_count": len(self.agents),
            "pod_rank": index,
            "first_rank": index * self.job.workers_per_pod,
            "leader_pod": leader.name,
            "leader_host": leader.host,
            "leader_port": leader.port,
        }
        return messages.Assignment(**fields | overrides)

    def order_run(self, attempt=1, only=None, **overrides):
        for index in range(len(self.agents)) if only is None else only:
            assignment = self.assignment(index, **overrides)
            self.agents[index].operator.order("run", attempt, assignment=assignment)

    def order_stop(self, attempt=1):
        for agent in self.agents:
            agent.operator.order("stop", attempt)

    async def ended(self, attempt=1):
        return [await agent.operator.ended(attempt) for agent in self.agents]

    async def run(self, attempt=1, **overrides):
        self.order_run(attempt, **overrides)
        return await self.ended(attempt)

    async def succeed(self, attempt=1, **overrides):
        states = await self.run(attempt, **overrides)
        assert all(state.succeeded for state in states), f"{states}\n{self.logs()}"
        for agent in self.agents:  # a thread writes the log, and may be behind the state
            await agent.logged(f"attempt {attempt} succeeded")

    async def get(self, name):
        """What a worker published with `helpers.put`."""
        await until((self.shared / name).exists, self.logs)
        return json.loads((self.shared / name).read_text())

    def put(self, name):
        """Release workers that wait in `helpers.get`."""
        (self.shared / f".{name}").write_text("true")
        (self.shared / f".{name}").rename(self.shared / name)

    def logs(self):
        return "\n".join(f"--- {agent.name}\n{agent.log()}" for agent in self.agents)


class Pods:
    """Starts groups of agents, and ends them all at `close`."""

    def __init__(self, directory: pathlib.Path):
        self._directory = directory
        self._agents = []

    async def start(
        self,
        count=1,
        *,
        host="127.0.0.1",
        port=None,
        env=None,
        wrapper=(),
        python=(PYTHON,),
        stdout=None,
        connect=True,
        **fields,
    ):
        if files := fields.get("files"):
            dedented = {name: textwrap.dedent(text) for name, text in files.items()}
            fields["files"] = {"helpers.py": HELPERS} | dedented
        defaults = {"name": "job", "namespace": "default", "uid": "uid-1", "framework": "none"}
        job = layout.Job(**defaults | {"default_run_name": "job-uid"} | fields)
        shared = self._directory / f"shared-{len(self._agents)}"
        shared.mkdir()
        variables = {"SHARED": str(shared)} | (env or {})
        options = {"host": host, "port": port, "wrapper": wrapper, "python": python}
        for _ in range(count):
            root = self._directory / f"pod-{len(self._agents)}"
            self._agents.append(Agent(root, job, env=variables, stdout=stdout, **options))
        group = Group(self._agents[-count:], job, shared)
        if connect:
            await asyncio.gather(*(agent.connect() for agent in group.agents))
        return group

    async def function(self, source, count=1, **options):
        """Start pods whose function is `main` of `source`."""
        return await self.start(
            count, files={"train.py": source}, train_loop="train:main", **options
        )

    async def script(self, source, count=1, **options):
        """Start pods that run `source` as `python train.py`."""
        command = ["python", "train.py"]
        return await self.start(count, files={"train.py": source}, command=command, **options)

    def close(self):
        for agent in self._agents:
            agent.close()
