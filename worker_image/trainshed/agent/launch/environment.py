"""The variables that workers get. Ranks always win; defaults give way to the user's values."""

import json
import os
from collections.abc import Mapping

from trainshed.agent import network
from trainshed.agent.launch import nccl, shims
from trainshed.agent.pod import Pod
from trainshed.launchers import world
from trainshed.protocol.job import RANKS_FILE
from trainshed.runtime import attempt_config
from trainshed.workdir import placement


def of_virtual_environment(pod: Pod, inherited: Mapping[str, str]) -> dict[str, str]:
    """The agent takes these on, so that all that it starts has the job's packages."""
    if not pod.job.has_environment:
        return {}
    path = [os.path.dirname(pod.python), *os.get_exec_path(inherited)]
    return {"VIRTUAL_ENV": str(pod.environment), "PATH": os.pathsep.join(path)}


def for_any_attempt(pod: Pod, inherited: Mapping[str, str]) -> dict[str, str]:
    defaults = {
        # MKL, OpenBLAS and numexpr follow OpenMP's variable. Their own would override the user's.
        "OMP_NUM_THREADS": str(pod.job.threads_per_worker),
        "RAYON_NUM_THREADS": str(pod.job.threads_per_worker),
        "PYTHONUNBUFFERED": "1",
        "PYTHONFAULTHANDLER": "1",
    }
    # Gloo would use the host name, which under hostNetwork often resolves to loopback.
    if interface := network.interface_of(pod.ip):
        defaults["GLOO_SOCKET_IFNAME"] = interface
    defaults |= nccl.defaults(pod, interface, inherited)
    if pod.job.command and "TORCH_NCCL_BLOCKING_WAIT" not in inherited:
        defaults["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "1"
    # Any Python below a command may be a launcher, or one of the program's own ranks.
    startup = shims.startup_directory(pod) if pod.job.command else None
    files = pod.work_dir if pod.job.has_code else None
    path = [startup, pod.library, files, inherited.get("PYTHONPATH")]
    fixed = world.text(
        PYTHONPATH=os.pathsep.join(str(entry) for entry in path if entry),
        PWD=pod.work_dir,
    )
    if run_directory := placement.run_directory(pod.job):
        fixed[placement.RUN_VARIABLE] = run_directory
    return {**defaults, **inherited, **fixed}


def for_pod(
    pod: Pod, config: attempt_config.AttemptConfig, master_port: int, inherited: Mapping[str, str]
) -> dict[str, str]:
    fixed = world.Place(config, master_port).pod_variables()
    fixed[attempt_config.FILE_VARIABLE] = str(pod.config_file)
    fixed[world.PORT_VARIABLE] = str(master_port)
    if "CUDA_VISIBLE_DEVICES" in inherited:
        fixed[world.DEVICES_VARIABLE] = inherited["CUDA_VISIBLE_DEVICES"]
    return for_any_attempt(pod, inherited) | fixed


def for_worker(config: attempt_config.AttemptConfig, local_rank: int) -> dict[str, str]:
    return world.worker_variables(config, local_rank)


def for_launcher(config: attempt_config.AttemptConfig, master_port: int) -> dict[str, str]:
    """No RANK or LOCAL_RANK: with those, a launcher takes itself for a worker."""
    place = world.Place(config, master_port)
    sizes = world.text(NNODES=place.pods, NPROC_PER_NODE=place.local_workers)
    return sizes | place.torchrun_defaults()


def publish(pod: Pod, config: attempt_config.AttemptConfig, master_port: int) -> None:
    """Tell `trainshed exec` and `cp` where the ranks work, and what they have beyond the pod's own.

    Without the attempt config, a Python that a user starts is not taken for a worker.
    """
    shared = for_pod(pod, config, master_port, os.environ).items()
    added = {name: value for name, value in shared if os.environ.get(name) != value}
    agents_own = ("HOME", "PATH", "USER", "VIRTUAL_ENV")
    added |= {name: os.environ[name] for name in agents_own if name in os.environ}
    del added[attempt_config.FILE_VARIABLE]
    ranks = enumerate(config.ranks)
    document = {
        "version": 1,
        "directory": str(pod.work_dir),
        "is_shared": pod.placement.mode is placement.Mode.SHARED,
        "variables": added,
        "ranks": {r + config.assignment.rank_offset: for_worker(config, i) for i, r in ranks},
    }
    partial = pod.scratch / f".{RANKS_FILE}"
    partial.write_text(json.dumps(document))
    partial.replace(pod.scratch / RANKS_FILE)
