"""The variables that workers get. Ranks always win; defaults give way to the user's values."""

import os
from collections.abc import Mapping

from trainshed.agent import network
from trainshed.agent.pod import Pod
from trainshed.workdir import placement
from trainshed.worker import briefing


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
    if pod.job.command and "TORCH_NCCL_BLOCKING_WAIT" not in inherited:
        defaults["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "1"
    path = [pod.library, pod.work_dir if pod.job.files else None, inherited.get("PYTHONPATH")]
    fixed = _text(
        PYTHONPATH=os.pathsep.join(str(entry) for entry in path if entry),
        PWD=pod.work_dir,
    )
    if run_directory := placement.run_directory(pod.job):
        fixed[placement.RUN_VARIABLE] = run_directory
    return {**defaults, **inherited, **fixed}


def for_pod(
    pod: Pod, brief: briefing.Briefing, master_port: int, inherited: Mapping[str, str]
) -> dict[str, str]:
    place = brief.assignment
    fixed = _text(
        MASTER_ADDR=place.leader_host,
        MASTER_PORT=master_port,
        WORLD_SIZE=place.world_size,
        LOCAL_WORLD_SIZE=brief.local_world_size,
        NODE_RANK=place.pod_rank,
    )
    fixed[briefing.FILE_VARIABLE] = str(pod.briefing_file)
    return for_any_attempt(pod, inherited) | fixed


def with_startup_hook(pod: Pod, variables: dict[str, str]) -> dict[str, str]:
    """For a command that is not Python, and so starts its interpreters without our runner."""
    startup = pod.library / "trainshed" / "worker" / "startup"
    return variables | {"PYTHONPATH": f"{startup}{os.pathsep}{variables['PYTHONPATH']}"}


def for_worker(brief: briefing.Briefing, local_rank: int) -> dict[str, str]:
    place = brief.assignment
    rank = place.first_rank + local_rank
    ranks = _text(RANK=rank, LOCAL_RANK=local_rank)
    if not brief.job.command:
        return ranks  # libraries that see torchrun's variables act otherwise than under Ray Train
    return ranks | _text(
        GROUP_RANK=place.pod_rank,
        GROUP_WORLD_SIZE=place.pod_count,
        ROLE_NAME="default",
        ROLE_RANK=rank,
        ROLE_WORLD_SIZE=place.world_size,
        TORCHELASTIC_RUN_ID=brief.job.uid,
        TORCHELASTIC_RESTART_COUNT=brief.attempt - 1,
        TORCHELASTIC_MAX_RESTARTS=brief.attempt - 1,
        TORCHELASTIC_USE_AGENT_STORE=False,
    )


def for_launcher(brief: briefing.Briefing, master_port: int) -> dict[str, str]:
    """No RANK or LOCAL_RANK: with those, a launcher takes itself for a worker."""
    place = brief.assignment
    return _text(
        NNODES=place.pod_count,
        NPROC_PER_NODE=brief.local_world_size,
        # torchrun reads the default of each flag from PET_<FLAG>.
        PET_NNODES=place.pod_count,
        PET_NPROC_PER_NODE=brief.local_world_size,
        PET_NODE_RANK=place.pod_rank,
        PET_MASTER_ADDR=place.leader_host,
        PET_MASTER_PORT=master_port,
    )


def _text(**variables: object) -> dict[str, str]:
    return {name: str(value) for name, value in variables.items()}
