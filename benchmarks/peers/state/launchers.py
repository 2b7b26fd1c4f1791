"""The ways to run a workload whose state goes to S3: trainshed, and its peers at their best."""

import os
import sys
from pathlib import Path
from typing import Any

from benchmarks.peers import launchers, steps
from benchmarks.peers.recovery import PODS
from tests.e2e.cluster import ROOT, WORKLOAD_PATIENCE_S, Api, wait_until
from tests.support import s3

DLROVER = ROOT / ".venv-dlrover"

# Its launcher cannot start its master under this torch, so the master is started beside it.
_DLROVER_RUN = """
"$0" -m dlrover.python.master.main --port 29600 --node_num 1 --job_name peer --platform local &
export DLROVER_MASTER_ADDR=127.0.0.1:29600 ELASTIC_JOB_NAME=peer
exec "$0" -m dlrover.trainer.torch.main --monitor-interval=0.1 "$@"
"""


class Job(launchers.FrameworkJob):
    """On two nodes. Jobs of one `run` continue each other."""

    def __init__(
        self,
        program: str,
        server: s3.S3Server,
        variables: dict[str, str],
        command: str = "python train.py",
        run: str | None = None,
        **scaling: Any,
    ) -> None:
        scaling = {"placementStrategy": "SPREAD"} | scaling
        super().__init__(program, command, variables=variables | server.environment(), **scaling)
        self._run = {"name": run} if run else {}

    def manifest(self, folder: Path) -> dict[str, Any]:
        manifest = super().manifest(folder)
        manifest["spec"]["runConfig"] |= {"storagePath": f"s3://{s3.BUCKET}/jobs", **self._run}
        return manifest

    def wait_until_warm(self) -> None:
        """And until its newest checkpoint is durable."""

        def is_stored() -> bool:
            progress = self.status().get("progress", {})
            return progress.get("savedStep") == progress.get("durableStep")

        super().wait_until_warm()
        wait_until(is_stored, self.status, WORKLOAD_PATIENCE_S)

    def lose_pod(self, step: steps.Step) -> None:
        """The one that took `step`."""
        pod = self.pod_of(step)
        steps.kill_pod_of(step)
        Api().request("DELETE", f"{PODS}/{pod}", gracePeriodSeconds=0)


class Peer(launchers.Local):
    """On the sandbox's network, which leads to S3. It works on a RAM disk that ends with it."""

    namespace, preparation = "--mount", "mount -t tmpfs tmpfs /dev/shm && cd /dev/shm"


def peer(name: str, server: s3.S3Server, variables: dict[str, str]) -> Peer:
    """`name` is PROGRAM-HOW."""
    program, how = name.split("-")
    launcher = launchers.TORCHRUN
    variables = variables | launchers.UNSHARED_STORE | {"GLOO_SOCKET_IFNAME": "lo"}
    variables |= {"BUCKET_URI": server.uri("peer"), "TMPDIR": "/dev/shm"}
    if how == "dlrover":
        if not DLROVER.is_dir():
            raise FileNotFoundError(f"DLRover is not in {DLROVER}: `make bench` installs it")
        launcher = ["sh", "-c", _DLROVER_RUN, sys.executable]
        variables["PYTHONPATH"] = f"{launchers.WORKLOAD}{os.pathsep}{DLROVER}"
    if program == "loop":
        script, arguments = "peer_loop.py", ["direct" if how == "torchrun" else how]
    else:
        script, arguments = f"{'train' if how == 'ram' else 'peer'}_{program}.py", []
    flags = ("--standalone", "--nproc-per-node=2", "--max-restarts=99")
    return Peer(2, *launcher, *flags, str(launchers.WORKLOAD / script), *arguments, **variables)
