"""The job document, and the places in the pod where the operator puts things for the agent."""

import dataclasses
import gzip
import json
from typing import Any

FORMAT_VERSION = 1

JOB_DIR = "/trainshed/job"  # a ConfigMap holding the two files below
AGENT_FILE = "agent.pyz"
WORKER_FILE = "modules"  # within that: most modules, as names and sources with NUL between them
JOB_FILE = "job.json.gz"
KEY_DIR = "/trainshed/key"  # a Secret
KEY_FILE = "key"
SCRATCH_DIR = "/trainshed/scratch"  # an emptyDir: writable even under a read-only root
STORAGE_DIR = "/trainshed/storage"  # the claim of a pvc:// storage path
# Holds a directory for each Secret of the trainer's envFrom. Only the files' names are of use.
ENV_SECRETS_DIR = "/trainshed/env-secrets"
GIT_SECRET_DIR = "/trainshed/git"  # the Secret of `code.git`
RANKS_FILE = "ranks.json"  # in the scratch directory: what `trainshed exec` and `cp` need to know
WORK_DIR = "workdir"  # in the run's directory: what the program has written in its own
RECORD_DIR = ".trainshed-record"  # in the run's directory: see `trainshed.record`
RESUME_DIR = ".trainshed-resume"  # in the working directory: see `trainshed.resuming`
HELD_DIR = "held"  # in the scratch directory: the pods share it, and no storage keeps it
# The time of a file in the working directory that has come from storage with another checksum.
ALTERED_NS = 86_407 * 10**9
USER_NAME = "trainer"  # for a user that the image does not know
LEAST_FREE_SHARE = 0.15  # of a disk: by default a kubelet evicts pods below this

# The environment of the agent's container.
POD_NAME_VARIABLE = "TRAINSHED_POD_NAME"
NODE_NAME_VARIABLE = "TRAINSHED_NODE_NAME"
POD_IP_VARIABLE = "TRAINSHED_POD_IP"
PORT_VARIABLE = "TRAINSHED_AGENT_PORT"
# Names /dev/shm if only the workers use it, so that what they leave there may be removed.
PRIVATE_SHM_VARIABLE = "TRAINSHED_PRIVATE_SHM"
# The bytes of disk space beyond which the kubelet evicts the pod, if there is such a limit.
DISK_LIMIT_VARIABLE = "TRAINSHED_DISK_LIMIT"
# JSON: the `variables` and the `mounts` that come from Secrets, whose values the agent masks.
SECRETS_VARIABLE = "TRAINSHED_MASKED"

# The agent's exit code when it can never work in this image. The termination message says why.
EXIT_UNSUPPORTED = 78
# Its exit code when a worker cannot be killed, as on a wedged GPU: the node is not to be trusted.
EXIT_WEDGED = 75
# Its exit code when the operator has told it to exit, and the job has not succeeded.
EXIT_ORDERED = 79


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job:
    """What every pod of a job runs. `None` means that the spec left the setting out."""

    name: str
    namespace: str
    uid: str

    train_loop: str | None = None  # module:function; exactly one of this and `command`
    train_loop_config: dict[str, Any] | None = None
    command: list[str] | None = None
    launch: str = "PerWorker"  # or "PerPod"
    files: dict[str, str] = dataclasses.field(default_factory=dict)
    snapshot: str | None = None  # the digest of code that is in storage
    git_url: str | None = None
    git_revision: str | None = None
    git_directory: str | None = None

    requirements: str | None = None  # a file among the code
    pip: list[str] = dataclasses.field(default_factory=list)
    setup: list[str] | None = None

    has_size: bool = True  # false if the job has one worker only because the spec names no number
    workers_per_pod: int = 1
    gpus_per_worker: int = 0
    threads_per_worker: int = 1
    memory_per_worker: int = 0  # in bytes; 0 if the pod requests none

    framework: str | None = None  # a built-in name or module:Class; torch when None
    backend: str | None = None
    backend_timeout_s: int | None = None
    lighthouse_kwargs: dict[str, int] = dataclasses.field(default_factory=dict)  # torchft's names

    run_name: str | None = None
    default_run_name: str = ""  # for when neither the spec nor the program names the run
    storage_path: str | None = None  # an absolute path or a pyarrow URI, never pvc://
    storage_is_default: bool = False  # it is the cluster's, so a driver script's own comes first
    keep_paths: list[str] | None = None
    # Volumes that end with the pod. None outside a pod, where no file is lost with anything.
    pod_local_mounts: list[str] | None = None
    num_to_keep: int | None = None
    checkpoint_score_attribute: str | None = None
    checkpoint_score_order: str | None = None
    callbacks: list[str] = dataclasses.field(default_factory=list)  # module:name
    adapters: bool = True  # to Transformers and Lightning

    datasets: dict[str, str] = dataclasses.field(default_factory=dict)  # name -> module:function
    datasets_to_split: list[str] | None = None  # all of them when None
    start_ray: bool = False  # also true whenever there are `datasets`

    record_name: str | None = None  # the job's directory in its run's record
    manifest: dict[str, Any] | None = None  # the TrainJob, less `files` and `trainLoopConfig`

    @property
    def has_code(self) -> bool:
        """Whether it brings a working directory, and so does not work in its image's."""
        return bool(self.files or self.snapshot or self.git_url)

    @property
    def has_packages(self) -> bool:
        return bool(self.requirements or self.pip)

    @property
    def has_environment(self) -> bool:
        """Whether its pods lay a virtual environment over the image's Python."""
        return self.has_packages or bool(self.setup)

    @property
    def run(self) -> str:
        return self.run_name or self.default_run_name

    def encode(self) -> bytes:
        # A field that the job does not use is left out, since its agent may be an older one.
        plain = Job(name="", namespace="", uid="")
        fields = {name: v for name, v in vars(self).items() if v != getattr(plain, name)}
        fields |= {"name": self.name, "namespace": self.namespace, "uid": self.uid}
        document = {"version": FORMAT_VERSION, **fields}
        return gzip.compress(json.dumps(document, sort_keys=True).encode(), mtime=0)

    @classmethod
    def decode(cls, data: bytes) -> "Job":
        document = json.loads(gzip.decompress(data))
        if (version := document.pop("version")) != FORMAT_VERSION:
            raise ValueError(f"job document version {version} is not {FORMAT_VERSION}")
        return cls(**document)
