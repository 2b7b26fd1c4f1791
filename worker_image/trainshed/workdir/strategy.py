"""What the agent asks of each mode of keeping a working directory. Every call may block."""

import dataclasses
import pathlib
import time
from collections.abc import Callable

from trainshed.protocol.job import Job
from trainshed.runtime.attempt_config import AttemptConfig
from trainshed.workdir import delivery, tree


@dataclasses.dataclass(frozen=True)
class Found:
    """What an attempt starts with."""

    files: str | None = None  # as in `WorkDir.found`
    inherited_from: str | None = None
    run_path: str | None = None
    path: str | None = None


class Strategy:
    """By itself, it leaves the directory as it is."""

    copies = False  # the pod must outlive its workers, to save what they wrote

    def __init__(
        self,
        job: Job,
        root: pathlib.Path,
        scope: tree.Scope,
        check_cancelled: Callable[[], None],
        log: Callable[[str], None],
    ) -> None:
        """`check_cancelled` raises once nobody waits for the call under way."""
        self.job = job
        self.root = root
        self.scope = scope
        self.check_cancelled = check_cancelled
        self.log = log
        self.found = Found()
        self.earlier: tree.Tree = {}  # the files behind `found`, if all of them are known
        self.scan_s = 0.0  # the processor time of the latest `scan`

    def scan(self) -> tree.Tree:
        began = time.thread_time()
        found = self.scope.scan()
        self.scan_s = time.thread_time() - began
        return found

    def claim(self, config: AttemptConfig) -> None:
        """In rank 0's pod, before any pod of the attempt calls `restore`."""

    def restore(self, config: AttemptConfig) -> None:
        """Before the workers start."""
        delivery.write_missing(self.root, self.job.files)

    def look(self) -> None:
        """Now and then while they run."""

    def save(self, *, finished: bool) -> None:
        """Once they are gone."""

    def unsaved(self) -> tree.Tree:
        """What only this pod has, as of the latest call."""
        return {}

    def was_written(self) -> bool:
        """Whether the program has changed a file in this attempt, as of `save`."""
        return False
