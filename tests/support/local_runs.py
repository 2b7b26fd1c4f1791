"""`trainshed run` as a user starts it: a process with a directory of its own."""

import contextlib
import json
import os
import pathlib
import signal
import subprocess
import sys
import textwrap
import uuid

import pytest

from tests.agent.harness import HELPERS
from tests.e2e.cluster import merged, wait_until
from trainshed.agent.process import processes

BIN = pathlib.Path(sys.executable).parent

# Each rank leaves a child that ignores signals and a daemon, says who they all are, and waits.
SPAWNER = """
    import os, subprocess, helpers

    def main():
        subprocess.Popen(["sh", "-c", "trap '' TERM INT HUP; sleep 600"])
        subprocess.run(["setsid", "--fork", "sleep", "600"], check=True)
        name = f"rank-{os.environ['RANK']}"
        again = (helpers.SHARED / name).exists()
        helpers.put(name + "-again" * again, {"pid": os.getpid(), "agent": os.getppid()})
        print("started")
        helpers.get("finish")
        print("finishing")
"""


def manifest(code, workers=2, **spec):
    """A torch-free job whose function is `main` of `code`."""
    defaults = {
        "trainLoopPerWorker": "train:main",
        "backendConfig": {"framework": "none"},
        "scalingConfig": {"numWorkers": workers},
        "files": {"train.py": textwrap.dedent(code), "helpers.py": HELPERS},
    }
    header = {"apiVersion": "trainshed.dev/v1alpha1", "kind": "TrainJob"}
    return header | {"metadata": {"name": "job"}, "spec": merged(defaults, spec)}


class Run:
    def __init__(self, directory, job, *flags, env=None, wrapper=(), stdout=None):
        self._tag = uuid.uuid4().hex
        self.own = directory / f"run-{self._tag[:6]}"
        self.shared, self.temporary = self.own / "shared", self.own / "tmp"
        for path in (self.shared, self.temporary):
            path.mkdir(parents=True)
            path.chmod(0o777)
        if isinstance(job, dict):
            (self.own / "job.json").write_text(json.dumps(job))
            job = self.own / "job.json"
        variables = os.environ | {
            "PATH": f"{BIN}:{os.defpath}",
            "KUBECONFIG": str(self.own / "no-kubeconfig"),
            "SHARED": str(self.shared),
            "TMPDIR": str(self.temporary),
            "RUN_TAG": self._tag,
        }
        with open(self.own / "out", "w") as out, open(self.own / "err", "w") as err:
            self.process = subprocess.Popen(
                [*wrapper, BIN / "trainshed", "run", job, *flags],
                cwd=directory,
                env=variables | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=stdout or out,
                stderr=err,
                start_new_session=True,
            )

    @property
    def out(self):
        return (self.own / "out").read_text()

    @property
    def err(self):
        return (self.own / "err").read_text()

    @property
    def status(self):
        """Of a run with `-o json`."""
        return json.loads(self.out)["status"]

    def expect(self, code):
        """Wait for this exit code. By then nothing of the run may be left."""
        wait_until(lambda: self.process.poll() is not None, lambda: self.err, timeout=280)
        assert self.process.returncode == code, self.err + self.out
        assert not self.pids()
        assert not list(self.temporary.glob("trainshed-*"))
        return self

    def get(self, name):
        """What a worker published with `helpers.put`."""

        def published():
            assert self.process.poll() is None or (self.shared / name).exists(), self.err
            return (self.shared / name).exists()

        wait_until(published, lambda: self.err + self.out)
        return json.loads((self.shared / name).read_text())

    def put(self, name):
        (self.shared / f".{name}").write_text("true")
        (self.shared / f".{name}").rename(self.shared / name)

    def pids(self):
        """The live processes that came from this run, however they have detached themselves."""
        found = []
        for pid in processes.visible_pids():
            with contextlib.suppress(OSError):
                if self._tag.encode() in pathlib.Path(f"/proc/{pid}/environ").read_bytes():
                    found.append(pid)
        return found

    def listeners(self):
        """The addresses that its processes listen on, as /proc/net writes them."""
        sockets = set()
        for pid in self.pids():
            with contextlib.suppress(OSError):
                for descriptor in list(pathlib.Path(f"/proc/{pid}/fd").iterdir()):
                    with contextlib.suppress(OSError):
                        sockets.add(os.readlink(descriptor))
        tables = pathlib.Path("/proc/net").glob("tcp*")
        rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
        return [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]

    def close(self):
        for pid in self.pids():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.wait()


@pytest.fixture
def run(tmp_path):
    with contextlib.ExitStack() as stack:

        def start(job, *flags, directory=tmp_path, **options):
            return stack.enter_context(contextlib.closing(Run(directory, job, *flags, **options)))

        yield start
