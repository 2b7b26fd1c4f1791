"""No storage: what the program writes lasts as long as its pod."""

from trainshed.protocol.messages import Files
from trainshed.workdir import tree
from trainshed.workdir.way import Found, Keeping
from trainshed.worker.briefing import Briefing


class Unkept(Keeping):
    _given: tree.Tree | None = None  # by the image and the job's `files`
    _unsaved: Files | None = None
    _described = ""

    def restore(self, brief: Briefing) -> None:
        super().restore(brief)
        if self._given is None:
            self._given = self.scan()
        self.found = Found(self._described)

    def look(self) -> None:
        written = tree.changed(self._given or {}, self.scan())
        self._unsaved, self._described = tree.summarize(written), tree.describe(written)

    def save(self, *, finished: bool) -> None:
        self.look()

    def unsaved(self) -> Files | None:
        return self._unsaved
