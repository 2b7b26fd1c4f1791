"""What the agent asks of each mode of keeping a working directory. Every call may block."""

import dataclasses
import math
import pathlib
import time
from collections.abc import Callable, Sequence

from trainshed.protocol.job import Job
from trainshed.runtime.attempt_config import AttemptConfig
from trainshed.workdir import tree
from trainshed.workdir.delivery import Delivery
from trainshed.workdir.exchange import planning
from trainshed.workdir.exchange.directory import Exchange
from trainshed.workdir.exchange.planning import Offer, Plan
from trainshed.workdir.levels import Span


@dataclasses.dataclass(frozen=True)
class Found:
    """What an attempt starts with."""

    files: str | None = None  # as in `WorkDir.found`
    inherited_from: str | None = None
    run_path: str | None = None
    path: str | None = None
    warning: str | None = None


class Strategy:
    """By itself, it leaves the directory as it is."""

    copies = False  # the pod must outlive its workers, to save what they wrote

    def __init__(
        self,
        job: Job,
        delivery: Delivery,
        root: pathlib.Path,
        scope: tree.Scope,
        exchange: Exchange,
        check_cancelled: Callable[[], None],
        log: Callable[[str], None],
    ) -> None:
        """`check_cancelled` raises once nobody waits for the call under way."""
        self.job = job
        self.delivery = delivery
        self.root = root
        self.scope = scope
        self.exchange = exchange
        self.check_cancelled = check_cancelled
        self.log = log
        self.found = Found()
        self.earlier: tree.Tree = {}  # the files behind `found`, if all of them are known
        self.scan_s = 0.0  # the processor time of the latest `scan`
        self.latest_attempt = 0  # that the pod was meant to take part in
        self.level = 0  # see `levels`: the latest that this pod's program has announced
        self.highest_level = 0  # that any pod has stored its part of
        self.common_level = 0  # the highest that is whole in storage
        self.stored_span: Span | None = (0, 0)  # None until what the pod has inherited is stored
        self.next_gate = math.inf  # the common level that some removal waits for

    def scan(self) -> tree.Tree:
        began = time.thread_time()
        found = self.scope.scan()
        self.scan_s = time.thread_time() - began
        return found

    def claim(self, config: AttemptConfig) -> None:
        """In rank 0's pod, before any pod of the attempt calls `restore`."""

    def offer(self, config: AttemptConfig) -> Offer:
        """In every pod, after the claim."""
        return self.exchange.offer(config)

    def plan(self, config: AttemptConfig, offers: Sequence[Offer]) -> Plan:
        """In rank 0's pod, once every pod has stopped its uploads and made its offer."""
        return planning.make(None, offers, config.attempt)

    def restore(self, config: AttemptConfig, plan: Plan) -> None:
        """Before the workers start."""
        self.delivery.write_missing(self.root, self.check_cancelled)

    def begin(self) -> None:
        """Once every pod is restored. It does not block."""
        self.level = self.highest_level = 0
        self.exchange.begin()

    def look(self, *, is_last: bool = False) -> bool:
        """Now and then while they run, and once they are gone. True if it is time to `store`."""
        return False

    def store(self) -> None:
        """In another thread than `look`, which goes on meanwhile."""

    def save(self, *, finished: bool) -> None:
        """After the last look. It may be repeated."""

    def unsaved(self) -> tree.Tree:
        """What only this pod has, as of the latest call."""
        return {}

    def opened(self) -> set[str]:
        """The files that the agent itself has read in this attempt."""
        return set(self.exchange.shelf.opened)

    def was_written(self) -> bool:
        """Whether the program has changed a file in this attempt, as of `save`."""
        return False
