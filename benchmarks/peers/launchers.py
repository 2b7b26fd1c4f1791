"""The ways to run the workload in two pods: trainshed, and its peers at their best."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.peers import steps
from benchmarks.peers.targets import FRAMEWORKS
from tests.e2e.cluster import JOBS, WORKLOAD_PATIENCE_S, Api, kubectl, wait_until

WORKLOAD = Path(__file__).resolve().parent / "workload"
IMAGE = "localhost/trainshed-worker:0.1.0"
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--monitor-interval=0.01"]
SCRIPT = str(WORKLOAD / "train_torch.py")
# With the store shared, as by default, a restarted rank can meet the last attempt's keys.
UNSHARED_STORE = {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
# A static rendezvous ignores that switch. This has rank 0 host a store for each attempt.
OWN_STORE = ("--no-python", "env", "TORCHELASTIC_USE_AGENT_STORE=False", "MASTER_PORT=29501")
EVERY_STEP = {"CHECKPOINT_EVERY": "1"}
NO_SAVES = {"CHECKPOINT_EVERY": "100000"}
DOTENV = "HF_HUB_OFFLINE=1\n"
SHELL_SCRIPT = (
    "#!/bin/bash\nset -e\nexport TOKENIZERS_PARALLELISM=false\npython train.py\necho done\n"
)


def environment(folder: Path) -> dict[str, str]:
    return {
        "RUN_DIR": str(folder),
        "HOME": str(folder),
        "PYTHONPATH": str(WORKLOAD),
        "PYTHONDONTWRITEBYTECODE": "1",
        "OMP_NUM_THREADS": "1",
    }


def pod_spec(folder: Path, variables: dict[str, str], **trainer: Any) -> dict[str, Any]:
    shared = {"code": str(WORKLOAD), "run": str(folder)}
    variables = environment(folder) | variables
    trainer |= {
        "name": "trainer",
        "image": IMAGE,
        "env": [{"name": name, "value": value} for name, value in variables.items()],
        "volumeMounts": [{"name": name, "mountPath": path} for name, path in shared.items()],
    }
    volumes = [{"name": name, "hostPath": {"path": path}} for name, path in shared.items()]
    return {"volumes": volumes, "containers": [trainer]}


class Launcher:
    workers: int

    def start(self, folder: Path) -> None:
        raise NotImplementedError

    def wait_until_warm(self) -> None:
        """Until its standbys and spares are ready, if it has any."""

    def stop(self) -> None:
        raise NotImplementedError


class Local(Launcher):
    """A command in namespaces of its own. Ending those ends everything that it started."""

    namespace, preparation = "--net", "ip link set lo up"

    def __init__(self, workers: int, *command: str, **variables: str) -> None:
        self.workers, self._command, self._variables = workers, command, variables

    def start(self, folder: Path) -> None:
        isolate = ["unshare", self.namespace, "--pid", "--mount-proc", "--kill-child"]
        prepare = ["sh", "-c", f'{self.preparation} && "$@"; exit $?', "sh"]
        ray = {"RAY_TEMP": str(folder.parent / "ray"), "RAY_USAGE_STATS_ENABLED": "0"}
        ray["AWS_EC2_METADATA_DISABLED"] = "true"
        with (folder / "output.log").open("w") as output:
            self._process = subprocess.Popen(
                [*isolate, *prepare, *self._command],
                env=os.environ | environment(folder) | ray | self._variables,
                stdout=output,
                stderr=output,
                cwd=folder,
            )

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()


class OnCluster(Launcher):
    backs_off = False  # for longer with each pod that it loses

    def start(self, folder: Path) -> None:
        self.name = folder.name
        self._manifest = self.manifest(folder)
        kubectl("create", "-f", "-", stdin=self._manifest)

    def manifest(self, folder: Path) -> dict[str, Any]:
        raise NotImplementedError

    def pod_of(self, step: steps.Step) -> str:
        """The name of the pod that took `step`."""
        raise NotImplementedError

    def stop(self) -> None:
        kubectl("delete", "-f", "-", stdin=self._manifest)
        kubectl("delete", "pods", "--all")  # the garbage collector may not know a new CRD for 30 s


class IndexedJob(OnCluster):
    """One torchrun in each pod. torchrun restarts a dead rank itself."""

    backs_off = True

    def __init__(self, workers: int, *arguments: str) -> None:
        self.workers, self._arguments = workers, (f"--nproc-per-node={workers // 2}", *arguments)

    def manifest(self, folder: Path) -> dict[str, Any]:
        name = folder.name
        place = [f"--master-addr={name}-0.{name}", "--node-rank=$(JOB_COMPLETION_INDEX)"]
        command = [*TORCHRUN, "--nnodes=2", *place, *self._arguments, SCRIPT]
        pod = pod_spec(folder, {}, command=command)
        pod |= {"subdomain": name, "restartPolicy": "OnFailure"}
        job = {"completionMode": "Indexed", "completions": 2, "parallelism": 2, "backoffLimit": 99}
        service = {"clusterIP": "None", "publishNotReadyAddresses": True}
        objects = [
            ("v1", "Service", service | {"selector": {"job-name": name}}),
            ("batch/v1", "Job", job | {"template": {"spec": pod}}),
        ]
        items = [
            {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}
            for version, kind, spec in objects
        ]
        return {"apiVersion": "v1", "kind": "List", "items": items}

    def pod_of(self, step: steps.Step) -> str:
        index = step.rank // (self.workers // 2)
        selector = f"job-name={self.name},batch.kubernetes.io/job-completion-index={index}"
        return kubectl("get", "pods", "-l", selector, "-o", "jsonpath={.items[0].metadata.name}")


class TrainJob(OnCluster):
    """The same torchrun script or, if `reporting`, the function that Ray Train runs."""

    def __init__(self, workers: int = 2, *, reporting: bool = False, **scaling: Any) -> None:
        self.workers, self._reporting = workers, reporting
        self._scaling = {"numWorkers": workers, "workersPerPod": workers // 2, **scaling}

    def manifest(self, folder: Path) -> dict[str, Any]:
        scaling = {"resourcesPerWorker": {"CPU": "10m"}, **self._scaling}
        run: dict[str, Any] = {"failureConfig": {"maxFailures": -1}}
        spec = {
            "scalingConfig": scaling,
            "runConfig": run,
            "podTemplate": {"spec": pod_spec(folder, {})},
        }
        if self._reporting:
            spec["trainLoopPerWorker"] = "train_reporting:train"
            run |= {"storagePath": str(folder), "checkpointConfig": {"numToKeep": 2}}
        else:
            spec["command"] = ["torchrun", SCRIPT]
        version = "trainshed.dev/v1alpha1"
        metadata = {"name": folder.name}
        return {"apiVersion": version, "kind": "TrainJob", "metadata": metadata, "spec": spec}

    def pod_of(self, step: steps.Step) -> str:
        return steps.pod_name(step)

    def status(self) -> dict[str, Any]:
        job = Api().call("GET", f"{JOBS}/namespaces/default/trainjobs/{self.name}")
        return job.get("status", {})

    def wait_until_warm(self) -> None:
        def is_warm() -> bool:
            status, wanted = self.status(), self._scaling.get("sparePods", 0)
            return status.get("standby", {}).get("ready") and status.get("sparePods", 0) == wanted

        wait_until(is_warm, self.status, WORKLOAD_PATIENCE_S)


class EveryStepJob(TrainJob):
    """Reports metrics at every step, and keeps no checkpoints."""

    def manifest(self, folder: Path) -> dict[str, Any]:
        manifest = super().manifest(folder)
        del manifest["spec"]["command"]
        manifest["spec"] |= {
            "trainLoopPerWorker": "train_every_step:train",
            "podTemplate": {"spec": pod_spec(folder, EVERY_STEP)},
        }
        return manifest


class FrameworkJob(TrainJob):
    """A plain program of a framework, sent as `files` to a job with mounted storage."""

    def __init__(
        self,
        framework: str,
        command: str = "python train.py",
        *,
        adapters: bool = True,
        variables: dict[str, str] | None = None,
        **scaling: Any,
    ) -> None:
        super().__init__(**scaling)
        self._source = (WORKLOAD / f"train_{framework}.py").read_text()
        self._command, self._adapters, self._variables = command, adapters, variables or {}

    def manifest(self, folder: Path) -> dict[str, Any]:
        manifest = super().manifest(folder)
        manifest["spec"]["runConfig"] |= {"storagePath": str(folder), "adapters": self._adapters}
        manifest["spec"] |= {
            "command": self._command.split(),
            "files": {"train.py": self._source, "train.sh": SHELL_SCRIPT, ".env": DOTENV},
            "podTemplate": {"spec": pod_spec(folder, self._variables)},
        }
        return manifest


def _torchrun(count: int, script: str) -> Local:
    flags = ("--standalone", f"--nproc-per-node={count}", "--max-restarts=99")
    return Local(count, *TORCHRUN, *flags, script, **UNSHARED_STORE)


def _of_framework(name: str) -> dict[str, Launcher]:
    return {
        name: FrameworkJob(name),
        f"{name}-shell": FrameworkJob(name, "./train.sh"),
        f"{name}-accelerate": FrameworkJob(name, "accelerate launch train.py"),
        f"{name}-spare": FrameworkJob(name, sparePods=1),
        f"{name}-torchrun": _torchrun(2, str(WORKLOAD / f"train_{name}.py")),
        f"{name}-unsaved": FrameworkJob(name, variables=NO_SAVES),
        f"{name}-unadapted": FrameworkJob(name, variables=NO_SAVES, adapters=False),
    }


def with_workers(count: int) -> dict[str, Launcher]:
    each_rank = 'for rank in $(seq 0 $((WORLD_SIZE - 1))); do RANK=$rank "$@" & done; wait'
    return {
        **{name: one for each in FRAMEWORKS for name, one in _of_framework(each).items()},
        "trainshed": TrainJob(count),
        "trainshed-spare": TrainJob(count, sparePods=1),
        "trainshed-reporting": TrainJob(count, reporting=True),
        "trainshed-spread": TrainJob(count, reporting=True, placementStrategy="SPREAD"),
        # The spare's is the idle agent.
        "trainshed-every-step": EveryStepJob(count, sparePods=1),
        "plain": Local(
            count,
            *("sh", "-c", each_rank, "sh", sys.executable, str(WORKLOAD / "train_every_step.py")),
            MASTER_ADDR="127.0.0.1",
            MASTER_PORT="29500",
            WORLD_SIZE=str(count),
            **EVERY_STEP,
        ),
        "torchrun": _torchrun(count, SCRIPT),
        "job": IndexedJob(count),
        "job-restarting": IndexedJob(count, "--max-restarts=99", *OWN_STORE, sys.executable),
        "ray": Local(
            count,
            sys.executable,
            str(WORKLOAD / "train_reporting.py"),
            RAY_TRAIN_HEALTH_CHECK_INTERVAL_S="0.01",
            WORKERS=str(count),
        ),
    }


@contextlib.contextmanager
def running(launcher: Launcher, root: Path) -> Iterator[steps.StepLog]:
    folder = root / f"run-{len(list(root.glob('run-*')))}"
    folder.mkdir()
    launcher.start(folder)
    try:
        yield steps.StepLog(folder)
    finally:
        launcher.stop()
