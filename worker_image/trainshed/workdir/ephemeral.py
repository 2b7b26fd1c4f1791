"""No storage: what the program writes lasts as long as its pod, or a copy in another."""

from trainshed.protocol.job import RESUME_DIR
from trainshed.runtime.attempt_config import AttemptConfig
from trainshed.workdir import tree
from trainshed.workdir.exchange.planning import Plan
from trainshed.workdir.strategy import Found, Strategy


class Held(Strategy):
    """A directory that the pods share between attempts, and that never goes to storage."""

    def restore(self, config: AttemptConfig, plan: Plan) -> None:
        # Most have nothing to share, and a restart waits for each scan.
        is_used = plan.unstored or self.exchange.has_files
        present = self.shared(self.scan()) if is_used else {}
        self.exchange.restore(config, plan, plan.entries(), present, self.check_cancelled)
        self.exchange.inherit(config, plan, self.shared(self.scan()) if is_used else {})

    def look(self, *, is_last: bool = False) -> bool:
        self.exchange.note(self.scan(), is_last=is_last)
        return False

    def shared(self, scanned: tree.Tree) -> tree.Tree:
        return scanned


class Ephemeral(Held):
    """The pods share only the adapters' files."""

    _given: tree.Tree | None = None  # by the image and the job's `files`
    _written: tree.Tree

    def restore(self, config: AttemptConfig, plan: Plan) -> None:
        Strategy.restore(self, config, plan)
        if self._given is None:
            self._given, self._written = self.scan(), {}
        super().restore(config, plan)
        self.earlier = tree.only_files(self._written)
        self.found = Found(tree.describe(self.earlier))

    def look(self, *, is_last: bool = False) -> bool:
        self._written = tree.changed(self._given or {}, self.scan())
        self.exchange.note(self.shared(self._written), is_last=is_last)
        return False

    def shared(self, scanned: tree.Tree) -> tree.Tree:
        written = tree.changed(self._given or {}, scanned).items()
        return {p: entry for p, entry in written if RESUME_DIR in p and RESUME_DIR in p.split("/")}

    def unsaved(self) -> tree.Tree:
        return {} if self._given is None else self._written
