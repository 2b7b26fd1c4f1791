"""Starts a pod's part of the Ray cluster."""

import importlib.util
import os
import pathlib
import shutil
import subprocess
import sys

from trainshed.backends import addresses
from trainshed.runtime import attempt_config

_OBJECT_STORE_SHARE = 0.3  # Ray's own, but it would take it of the whole node
_DEFAULT_OBJECT_STORE_PER_WORKER = 1 << 30
_SMALLEST_OBJECT_STORE = 80 << 20
# Ray's sockets lie 64 bytes below its directory, and a socket's path has at most 107.
_LONGEST_DIRECTORY = 43
# Ray's tasks are not ranks, and a library that saw these in one would try to join the ranks.
_RANK_VARIABLES = (
    *("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "NODE_RANK"),
    *("GROUP_RANK", "ROLE_RANK", "MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID"),
    attempt_config.FILE_VARIABLE,
)


class RayStartError(RuntimeError):
    """`ray start` failed."""


def directory(config: attempt_config.AttemptConfig) -> str:
    """Where this pod's Ray keeps its sockets, logs and spilled objects."""
    scratch = os.path.dirname(os.environ[attempt_config.FILE_VARIABLE])
    return os.path.join(scratch, "ray", str(config.assignment.pod_rank))


def short_path(directory: str) -> str:
    """A name of `directory` that leaves room for sockets. In a pod, its own name does."""
    if len(os.fsencode(directory)) <= _LONGEST_DIRECTORY:
        return directory
    return pathlib.Path(directory, "alias").read_text()


def token_file(directory: str) -> str:
    return os.path.join(directory, "token")


def prepare(directory: str, token: str) -> None:
    """Clear away what earlier attempts left, and store this one's token."""
    shutil.rmtree(os.path.dirname(directory), ignore_errors=True)
    os.makedirs(directory)
    descriptor = os.open(token_file(directory), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    with open(descriptor, "w") as file:
        file.write(token)
    if len(os.fsencode(directory)) > _LONGEST_DIRECTORY:
        # It lasts as long as this worker, which outlasts every rank's use of the cluster.
        alias = f"/proc/{os.getpid()}/fd/{os.open(directory, os.O_RDONLY)}"
        pathlib.Path(directory, "alias").write_text(alias)


def start_head(config: attempt_config.AttemptConfig, directory: str, port: int) -> None:
    flags = ["--head", f"--port={port}", "--include-dashboard=false", "--no-monitor"]
    # With grpcio, Ray would also serve Ray Client on a fixed port. Without, it refuses the flag.
    if importlib.util.find_spec("grpc"):
        flags.append("--ray-client-server-port=0")
    _start(config, directory, flags)


def join(config: attempt_config.AttemptConfig, directory: str, head: addresses.Address) -> None:
    _start(config, directory, [f"--address={head}"])


def _start(config: attempt_config.AttemptConfig, directory: str, role: list[str]) -> None:
    """Return once this pod's raylet has joined."""
    command = [
        *(sys.executable, "-m", "ray.scripts.scripts", "start", *role),
        f"--node-ip-address={addresses.own_host()}",
        f"--temp-dir={short_path(directory)}",
        # Any free ports: on the host's network, another pod may hold the default ones.
        *("--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"),
        *resource_flags(config, shutil.disk_usage("/dev/shm").free),
    ]
    log = pathlib.Path(directory, "start.log")
    with log.open("wb") as output:
        # In a session of its own, so that it does not die before the pod's other workers.
        code = subprocess.call(
            command, env=_environment(config), stdout=output, stderr=output, start_new_session=True
        )
    if code != 0:
        said = log.read_text(errors="replace").strip()
        print(said, file=sys.stderr)
        last_line = said.rpartition("\n")[2]
        raise RayStartError(f"`ray start` exited with code {code}: {last_line}")


def resource_flags(config: attempt_config.AttemptConfig, free_shared_memory: int) -> list[str]:
    """What the pod asked Kubernetes for. The GPUs are the workers' alone."""
    job, workers = config.job, config.local_world_size
    memory = job.memory_per_worker * workers
    wanted = memory * _OBJECT_STORE_SHARE or _DEFAULT_OBJECT_STORE_PER_WORKER * workers
    # Data loaders and NCCL need shared memory too.
    store = int(max(min(wanted, free_shared_memory * 0.8), _SMALLEST_OBJECT_STORE))
    flags = [
        f"--num-cpus={job.threads_per_worker * workers}",
        "--num-gpus=0",
        f"--object-store-memory={store}",
    ]
    return [*flags, f"--memory={memory - store}"] if memory > store else flags


def _environment(config: attempt_config.AttemptConfig) -> dict[str, str]:
    """Ray's tasks inherit this, and with its PYTHONPATH the job's files."""
    kept = {name: value for name, value in os.environ.items() if name not in _RANK_VARIABLES}
    if kept.get("OMP_NUM_THREADS") == str(config.job.threads_per_worker):
        del kept["OMP_NUM_THREADS"]  # Ray then sets it to each task's CPUs
    return kept | {"CUDA_VISIBLE_DEVICES": ""}
