"""What the agent finds in its pod, and the files that it lays out for workers."""

import dataclasses
import functools
import os
import pathlib
import sys
from collections.abc import Callable

from trainshed.agent import paths
from trainshed.protocol import job as layout
from trainshed.runtime import attempt_config
from trainshed.workdir.delivery import Delivery
from trainshed.workdir.placement import Mode, Placement, mount_points, place


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pod:
    name: str
    node: str
    ip: str
    port: int
    key: bytes = dataclasses.field(repr=False)
    job: layout.Job
    scratch: pathlib.Path
    env_secrets: pathlib.Path
    private_shm: str | None
    disk_limit: int = 0

    @classmethod
    def from_environment(cls) -> "Pod":
        return cls(
            name=os.environ[layout.POD_NAME_VARIABLE],
            node=os.environ.get(layout.NODE_NAME_VARIABLE, ""),
            ip=os.environ[layout.POD_IP_VARIABLE],
            port=int(os.environ[layout.PORT_VARIABLE]),
            key=(paths.resolve(layout.KEY_DIR) / layout.KEY_FILE).read_bytes(),
            job=layout.Job.decode((paths.resolve(layout.JOB_DIR) / layout.JOB_FILE).read_bytes()),
            scratch=paths.resolve(layout.SCRATCH_DIR),
            env_secrets=paths.resolve(layout.ENV_SECRETS_DIR),
            private_shm=os.environ.get(layout.PRIVATE_SHM_VARIABLE),
            disk_limit=int(os.environ.get(layout.DISK_LIMIT_VARIABLE, 0)),
        )

    @property
    def library(self) -> pathlib.Path:
        """Where the agent and its workers import `trainshed` from."""
        return self.scratch / paths.LIBRARY

    @property
    def worker_boot(self) -> pathlib.Path:
        return self.library / "trainshed" / "worker" / "boot.py"

    @property
    def environment(self) -> pathlib.Path:
        """The virtual environment of a job that has one."""
        return self.scratch / "venv"

    @property
    def python(self) -> str:
        own = self.environment / "bin" / "python3"
        return str(own) if self.job.has_environment else sys.executable

    @functools.cached_property
    def delivery(self) -> Delivery:
        return Delivery(self.job.files)

    @functools.cached_property
    def placement(self) -> Placement:
        own = self._files_dir if self.job.has_code else pathlib.Path.cwd()
        return place(self.job, own, mount_points)

    @property
    def _files_dir(self) -> pathlib.Path:
        return self.scratch / "work"

    @property
    def work_dir(self) -> pathlib.Path:
        return self.placement.path

    @property
    def kept_dir(self) -> str | None:
        is_kept = self.placement.mode is not Mode.EPHEMERAL and self.job.keep_paths != []
        return str(self.work_dir) if is_kept else None

    @property
    def config_file(self) -> pathlib.Path:
        return self.scratch / paths.CONFIG_FILE

    def prepare(self, config: attempt_config.AttemptConfig) -> None:
        """Write what the agent tells an attempt's workers."""
        self.config_file.write_bytes(dataclasses.replace(config, kept_dir=self.kept_dir).encode())

    def write_files(self, check_cancelled: Callable[[], None]) -> None:
        """They have one path in every pod. A shared directory gets them from rank 0's."""
        if self.placement.mode is Mode.SHARED:
            self._files_dir.symlink_to(self.work_dir)
        elif self.job.has_code:
            self.work_dir.mkdir(exist_ok=True)
            self.delivery.write_missing(self.work_dir, check_cancelled)
