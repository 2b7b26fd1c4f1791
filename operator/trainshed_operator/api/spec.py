"""A TrainJob's spec. Rules that span fields are in `rules`.

No field has a default in the schema: the stored spec stays what the user wrote, so GitOps sees no
drift and a program's own settings can apply where the spec is silent.
"""

from typing import Annotated, Literal

import pydantic
import pydantic_core
from pydantic import Field

from trainshed.protocol.messages import RESCUE_TIMEOUT_S
from trainshed_operator.api import limits
from trainshed_operator.api.limits import MAX_FILES, MAX_WORKERS
from trainshed_operator.api.model import JsonObject, Model, Quantity
from trainshed_operator.api.pod_failure_policy import PodFailurePolicy
from trainshed_operator.api.runtime_ref import RuntimeRef

UNLIMITED = -1
DEFAULT_DRAIN_TIMEOUT_S = 120
DEFAULT_STORAGE, NO_STORAGE = "default", "none"  # in place of a storage path
_LONGEST_S = 2**31 - 1
FRAMEWORKS = ("torch", "torchft", "none", "jax", "tensorflow", "xgboost", "lightgbm")

ShortText = Annotated[str, Field(min_length=1, max_length=253)]


class EnvVar(Model):
    """A Kubernetes EnvVar."""

    name: str = Field(min_length=1)
    """The variable's name."""
    value: str | None = None
    """Its value. As in any pod, $(NAME) stands for a variable defined before it."""
    value_from: JsonObject | None = None
    """A Kubernetes EnvVarSource, such as secretKeyRef."""


class Resources(Model):
    model_config = pydantic.ConfigDict(extra="allow")

    ray_cpu: Quantity = Field(None, alias="CPU")
    """Cores, such as 4, 0.5 or 500m."""
    ray_gpu: float | None = Field(None, alias="GPU", ge=0, le=1024)
    """Whole GPUs. Needs useGpu."""
    memory: Quantity = None
    """Bytes, or a quantity such as 16Gi."""


class ScalingConfig(Model):
    num_workers: int | None = Field(None, ge=1, le=MAX_WORKERS)
    """How many workers (ranks) train. 1 if unset. A change takes effect at the next checkpoint."""
    min_workers: int | None = Field(None, ge=0, le=MAX_WORKERS)
    """With maxWorkers, in place of numWorkers: the job is elastic, and trains once this many
    workers (at least one pod) have room."""
    max_workers: int | None = Field(None, ge=1, le=MAX_WORKERS)
    """The most workers that an elastic job grows to. Pods for all of them are asked for."""
    elastic_resize_monitor_interval_s: float = Field(60, ge=0, le=_LONGEST_S)
    """Seconds that an elastic job trains after each start before it grows into new room. 60 if
    unset."""
    workers_per_pod: int | None = Field(None, ge=1, le=1024)
    """How many workers share a pod, and so see each other's GPUs (NVLink needs that). Must divide
    the worker counts. If unset, the operator chooses (1) and records it in status.workersPerPod."""
    spare_pods: int = Field(0, ge=0, le=64)
    """Idle pods, with all their resources, kept warm to take a lost pod's place."""
    use_gpu: bool = False
    """Give each worker one GPU, or resourcesPerWorker.GPU of them."""
    gpu_device_class: ShortText | None = None
    """Get those GPUs by Dynamic Resource Allocation, from this DeviceClass, such as gpu.nvidia.com.
    If unset, the cluster's choice, unless the job names a GPU resource or claim of its own."""
    resources_per_worker: Resources | None = None
    """What each worker requests: CPU, GPU, memory, or any Kubernetes resource name. If unset, or
    with memory alone, one CPU. A worker with GPUs gets the cluster's CPUs and memory for each,
    unless it names its own."""
    accelerator_type: str | None = Field(None, min_length=1, max_length=253)
    """Run only on nodes with this accelerator, such as H100. The administrator maps these names to
    node labels."""
    placement_strategy: Literal["PACK", "SPREAD", "STRICT_PACK", "STRICT_SPREAD"] = "PACK"
    """PACK (the default) and SPREAD prefer few or many nodes. STRICT_PACK requires one node for
    all workers, and STRICT_SPREAD one node for each."""
    label_selector: dict[str, str] = Field(default_factory=dict, max_length=64)
    """Node labels that the pods require. A value may also be !value, in(a,b) or !in(a,b)."""

    @property
    def has_size(self) -> bool:
        return bool(self.num_workers or self.max_workers)


class LighthouseKwargs(Model):
    min_replicas: int | None = Field(None, ge=1, le=MAX_WORKERS)
    """The fewest groups that form a quorum. 1 if unset."""
    join_timeout_ms: int | None = Field(None, ge=1, le=_LONGEST_S)
    """How long a quorum waits for a group that is alive but late. 30000 if unset."""
    quorum_tick_ms: int | None = Field(None, ge=1, le=_LONGEST_S)
    """How often the lighthouse looks for a quorum while it waits. 50 if unset."""
    heartbeat_timeout_ms: int | None = Field(None, ge=1, le=_LONGEST_S)
    """How long a silent group counts as alive, and so how long the others wait for one that has
    died. 1000 if unset."""


class BackendConfig(Model):
    framework: str | None = Field(None, min_length=1, max_length=253)
    """What to set up before trainLoopPerWorker is called: torch (the default), none, jax,
    tensorflow, xgboost, lightgbm, or your own BackendConfig as module:Class. torchft also divides
    the workers into replica groups, which fail and are replaced one by one."""
    backend: str | None = Field(None, min_length=1, max_length=253)
    """The torch.distributed backend. If unset, nccl with GPUs and gloo without."""
    timeout_s: int | None = Field(None, ge=1)
    """Seconds that a collective may wait. 1800 if unset."""
    workers_per_replica_group: int | None = Field(None, ge=1, le=MAX_WORKERS)
    """With torchft, how many workers hold one copy of the model. A multiple of workersPerPod that
    divides numWorkers. If unset, one pod's."""
    lighthouse_kwargs: LighthouseKwargs | None = None
    """With torchft, the settings of its lighthouse."""

    @property
    def has_replica_groups(self) -> bool:
        return self.framework == "torchft"


class FailureConfig(Model):
    max_failures: int | None = Field(None, ge=UNLIMITED)
    """Restarts allowed after a worker fails (an exception, a signal, OOMKilled). 0 if unset; -1 is
    no limit."""
    controller_failure_limit: int | None = Field(None, ge=UNLIMITED)
    """Retries allowed after the pods could not be placed or started. -1, no limit, if unset."""
    max_start_failures: int | None = Field(None, ge=UNLIMITED)
    """Retries in a row allowed for pods that have a node and do not start, as when an init
    container fails or the image cannot be pulled. -1 is no limit. If neither this nor
    controllerFailureLimit is set, 3, or 10 once the job has run."""
    max_preemption_failures: int | None = Field(None, ge=UNLIMITED)
    """Restarts allowed after a pod is evicted, deleted or preempted, or its node is lost. -1, no
    limit, if unset."""
    drain_timeout_s: int | None = Field(None, ge=0, le=_LONGEST_S)
    """Seconds that the workers have to stop on eviction, suspend or resize, and the grace period of
    new pods. If unset, suspend and resize wait for the next checkpoint of a program that reports
    them, however far off; all else gets the template's grace period, or 120."""
    hang_timeout_s: int | None = Field(None, ge=1, le=_LONGEST_S)
    """Fail the attempt, and log every rank's stack, when no rank has made progress for this many
    seconds. Off if unset."""
    rescue_timeout_s: int | None = Field(None, ge=0, le=_LONGEST_S)
    """Seconds that a surviving rank has to save the last step after a failure, and that a rank
    which has raised has for a clean-up that is at work. 120 if unset; 0 turns that off. A change
    applies from the next attempt on."""
    check_nodes: bool | None = None
    """Have the pods test their devices and links before the workers start on new nodes, and replace
    a pod that fails. If unset, they do so only after a node has come under suspicion; if false,
    never."""


class CheckpointConfig(Model):
    num_to_keep: int | None = Field(None, ge=1)
    """How many of the best checkpoints to keep, beside the latest. All if unset."""
    checkpoint_score_attribute: ShortText | None = None
    """The metric that ranks checkpoints; nested keys are joined with /. If unset, the newer is the
    better."""
    checkpoint_score_order: Literal["max", "min"] | None = None
    """Whether the highest score (max, the default) or the lowest (min) is the best."""


class DatasetConfig(Model):
    datasets_to_split: list[ShortText] | None = Field(None, max_length=64)
    """The datasets that are split into equal shards, one for each worker. The others go whole to
    every worker. If unset, all are split."""


class RunConfig(Model):
    name: str | None = Field(None, min_length=1, max_length=255)
    """The experiment's name. If unset, the job's name and part of its UID. A job with the same
    name and storagePath as an earlier one resumes from that one's latest checkpoint."""
    storage_path: str | None = Field(None, min_length=1, max_length=1024)
    """Where the working directory and the checkpoints are kept: pvc://claim/dir, an absolute path
    on a mounted volume, or a URI that pyarrow opens (s3://, gs://). If unset, the runtime's storage
    or the cluster's default, if any. The word default insists on that, and none keeps nothing."""
    keep_paths: list[ShortText] | None = Field(None, max_length=64)
    """The parts of the working directory to keep, as relative paths or patterns such as out and
    *.json. One that starts with ! is left out. If unset, all that the program writes there."""
    checkpoint_config: CheckpointConfig = Field(default_factory=CheckpointConfig)
    """Which checkpoints are kept."""
    callbacks: list[ShortText] = Field(default_factory=list, max_length=64)
    """Worker, train-context, report and user callbacks, as module:name. They run in the pods."""
    adapters: bool = True
    """Set to false to leave the Trainers of Transformers and Lightning alone. They then save,
    resume and log only as the program tells them to."""
    failure_config: FailureConfig = Field(default_factory=FailureConfig)
    """How many failures of each kind the job survives."""


class Git(Model):
    url: str = Field(min_length=1, max_length=1024)
    """The repository, as `git clone` takes it. The image needs git."""
    revision: ShortText | None = None
    """A branch, a tag or a commit. The default branch if unset. The commit that it names at the
    job's start is pinned in status.commit."""
    directory: ShortText | None = None
    """The part of the repository to take, if not all."""
    secret_name: ShortText | None = None
    """A Secret with password (or token) and username, or with ssh-privatekey and known_hosts."""


class Code(Model):
    snapshot: str | None = Field(None, pattern="^[0-9a-f]{64}$", max_length=64)
    """The SHA-256 of a tree that `trainshed submit` has put into the job's storage."""
    git: Git | None = None
    """A git repository, which each pod fetches."""


class Dependencies(Model):
    requirements: ShortText | None = None
    """A requirements file, a pyproject.toml or a uv.lock among the job's code. Its lines for torch
    are passed over if the image has torch."""
    pip: list[Annotated[str, Field(min_length=1, max_length=1024)]] = Field(
        default_factory=list, max_length=512
    )
    """More packages, as the lines of a requirements file. They win over the file's, and naming
    torch here replaces the image's."""
    setup: list[str] | None = Field(None, min_length=1)
    """A command that each pod runs once after that, in the working directory, with no shell."""


class Spec(Model):
    """What to train, and on what. The names follow Ray Train's."""

    runtime_ref: RuntimeRef | None = None
    """The runtime whose image, storage, volumes, variables, queue and pod template lie under the
    job's own. If unset, the namespace's default runtime, or else the cluster's, if there is one."""
    image: str | None = Field(None, min_length=1, max_length=1024)
    """The workers' image. It needs python3 (3.10 or newer) on its PATH and your own libraries. If
    unset, the image of podTemplate's trainer container, the runtime's, or the operator's."""
    train_loop_per_worker: str | None = Field(None, max_length=1024)
    """The function that every worker calls, as module:function. Give this or command."""
    command: list[str] | None = Field(None, min_length=1)
    """The program to run, never through a shell. `python ...` runs once per worker with torchrun's
    environment variables, and torchrun, `accelerate launch` and deepspeed are read as the program
    that they name, also in a shell script. Give this or trainLoopPerWorker."""
    launch: Literal["PerWorker", "PerPod"] = "PerWorker"
    """Run command once per worker (PerWorker, the default), or once per pod if it starts its own
    processes (PerPod)."""
    train_loop_config: JsonObject | None = None
    """Any JSON object up to 256 KiB, passed to trainLoopPerWorker if that takes an argument."""
    files: dict[str, str] = Field(default_factory=dict, max_length=MAX_FILES)
    """Text files by relative path, 1 MiB in all. They become the working directory, which is on
    sys.path."""
    code: Code | None = None
    """A tree of up to 1 GiB, with binaries and links, that becomes the working directory. Any files
    are laid over it."""
    dependencies: Dependencies | None = None
    """What each pod installs on top of the image's packages. All get the same versions."""
    env: list[EnvVar] = Field(default_factory=list)
    """Environment variables for the workers."""
    scaling_config: ScalingConfig = Field(default_factory=ScalingConfig)
    """How many workers there are, what each needs, and where they run."""
    backend_config: BackendConfig = Field(default_factory=BackendConfig)
    """The distributed framework."""
    datasets: dict[str, ShortText] = Field(default_factory=dict, max_length=64)
    """Ray Datasets for get_dataset_shard(), each a function (module:function) that makes one. A Ray
    cluster is formed from the job's pods to run them."""
    dataset_config: DatasetConfig | None = None
    """How the datasets are shared among the workers."""
    start_ray: bool | None = None
    """Form a Ray cluster from the job's pods even without datasets: for a script that makes its own
    Datasets, or uses Ray in another way."""
    run_config: RunConfig = Field(default_factory=RunConfig)
    """The run's name and storage, and how it meets failures."""
    pod_failure_policy: PodFailurePolicy | None = None
    """Exit codes that end the job at once, or that restart it for free, as in a Job."""
    suspend: bool = False
    """Set to true to stop at the next checkpoint and free all pods, and to false to resume."""
    active_deadline_seconds: int | None = Field(None, ge=1, le=_LONGEST_S)
    """End the job as Errored after this long. Time spent waiting for pods counts; a resume restarts
    the clock."""
    ttl_seconds_after_finished: int | None = Field(None, ge=0, le=_LONGEST_S)
    """Delete the pods this long after the job has ended. The TrainJob stays."""
    abort: bool = False
    """Set to true to end the job as Aborted. The TrainJob and its logs stay."""
    pod_template: JsonObject = Field(default_factory=dict)
    """A PodTemplateSpec for volumes, sidecars and all else. The other fields win over it. The
    workers run in its container named trainer, whose command, if any, is a wrapper that must run
    its arguments."""

    @pydantic.field_validator(
        "train_loop_config", "env", "scaling_config", "pod_template", mode="before"
    )
    @classmethod
    def _refuse_deep_nesting(cls, value: object) -> object:
        """These fields hold JSON that the API server stores without looking inside."""
        if limits.is_too_deep(value):
            message = f"it is nested more than {limits.MAX_DEPTH} levels deep, which is the limit"
            raise pydantic_core.PydanticCustomError("too_deep", message)
        return value

    @property
    def rescue_timeout_s(self) -> int:
        seconds = self.run_config.failure_config.rescue_timeout_s
        return RESCUE_TIMEOUT_S if seconds is None else seconds

    @property
    def drain_timeout_s(self) -> int:
        pod_spec = self.pod_template.get("spec")
        grace = (
            pod_spec.get("terminationGracePeriodSeconds") if isinstance(pod_spec, dict) else None
        )
        for seconds in (self.run_config.failure_config.drain_timeout_s, grace):
            if isinstance(seconds, int) and 0 <= seconds <= _LONGEST_S:
                return seconds
        return DEFAULT_DRAIN_TIMEOUT_S
