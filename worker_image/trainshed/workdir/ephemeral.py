"""No storage: what the program writes lasts as long as its pod."""

from trainshed.runtime.attempt_config import AttemptConfig
from trainshed.workdir import tree
from trainshed.workdir.strategy import Found, Strategy


class Ephemeral(Strategy):
    _given: tree.Tree | None = None  # by the image and the job's `files`
    _written: tree.Tree

    def restore(self, config: AttemptConfig) -> None:
        super().restore(config)
        if self._given is None:
            self._given, self._written = self.scan(), {}
        self.earlier = tree.only_files(self._written)
        self.found = Found(tree.describe(self.earlier))

    def look(self) -> None:
        self._written = tree.changed(self._given or {}, self.scan())

    def save(self, *, finished: bool) -> None:
        self.look()

    def unsaved(self) -> tree.Tree:
        return {} if self._given is None else self._written
