"""A replica group's session. Its ranks meet as a job's do, but one group at a time holds the run.

The others only read it: their reports and checkpoints are the holder's over again, and are dropped.
"""

import math

from trainshed import checkpoints
from trainshed.checkpoints.commit import takeover
from trainshed.checkpoints.commit.state import Ledger
from trainshed.ipc import replica_group
from trainshed.protocol.messages import Replica
from trainshed.runtime import attempt_config, background
from trainshed.training import storage_faults
from trainshed.training.commit.committer import Holder
from trainshed.training.commit.election import Role
from trainshed.training.session import Outcome, Session, Start
from trainshed.training.settings import RunSettings


class ReplicaSession(Session):
    def __init__(self, settings: RunSettings, replica: Replica) -> None:
        self._replica = replica
        self._role = Role(replica.index)  # only the group's rank 0 uses it
        self._opened_in = 0  # the term in which `_holder` got its run
        self._told_term = 0
        super().__init__(settings)

    def join(self) -> None:
        super().join()
        self.reporter.turns = self

    def take_turn(self, has_files: bool) -> bool:
        if not replica_group.has_manager:
            replica_group.note_in_step()
        has_turn = self._role.offer(checkpoint=has_files)
        if has_turn and has_files:
            try:
                self._take_over()
            except BaseException:
                self._role.saved()
                raise
        self._tell_term()
        return has_turn

    def end_turn(self) -> None:
        holder, count = self._holder, self.reporter.count

        def await_commit() -> None:
            assert holder
            holder.wait(count)
            if holder.validator:
                holder.validator.wait(count)
            self._role.saved()

        background.start(await_commit)

    def answer(self, question: tuple[object, ...]) -> object:
        if question[0] == "entries" and self.storage and not self._has_run():
            return self._look().ranked
        return super().answer(question)

    def _hold(self) -> None:
        self._role.is_anyone_reading()  # from here on, what we find in storage stays there
        is_first = self._replica.index == 0 and not self._replica.returning
        if is_first and self._role.offer(checkpoint=False):
            self._opened_in = self._role.term
            self._tell_term()
            super()._hold()
            return
        self._holder = Holder(None, self._hooks, self._progress, self.lifecycle.fail_in_background)
        if self.storage:
            found = self._look()
            latest = found.latest.directory if found.latest else None
            self._start = self._resumed = Start("", found.report_count, latest)

    def _open_run(self) -> checkpoints.Run:
        brief = attempt_config.current()
        assert brief
        assert self.storage
        # Not our attempt's number: a group that has trained for long takes over from newer ones.
        claimant = checkpoints.Claimant(
            brief.job.uid, replica_group.lighthouse_term(self._role.term)
        )
        return checkpoints.Run(
            self.storage, self._retention(), claimant, self._role.is_anyone_reading
        )

    def _close_run(self) -> None:
        assert self._holder
        if not self._role.finish():
            self._holder.settle_uploaded()
            return
        self._take_over()
        self._tell_term()
        super()._close_run()
        self._role.saved()

    def _outcome(self, return_value: object) -> Outcome:
        is_rank_zero = self._holder and self._replica.index == 0
        if self._has_run() or not (is_rank_zero and self.storage):
            return super()._outcome(return_value)
        self._role.await_outcome()
        found = self._look()
        best = found.ranked[-(self.settings.num_to_keep or 0) :]
        return Outcome(
            return_value=return_value,
            storage=self.storage,
            latest=self.reported(found.latest) if found.latest else None,
            best=[self.reported(entry) for entry in best],
        )

    def _has_run(self) -> bool:
        return 0 < self._role.term == self._opened_in

    def _take_over(self) -> None:
        """Even a run that we have open is opened anew: another group may have held it meanwhile."""
        assert self._holder
        if self._has_run():
            return
        self._holder.wait(math.inf)
        if self._holder.validator:
            self._holder.validator.wait(math.inf)
        super()._hold()
        self._opened_in = self._role.term
        self.reporter.holder = self._holder
        self.reporter.count = max(self.reporter.count, self._start.report_count)
        self._progress.update(reports=self.reporter.count)
        self.start_validating()

    def _tell_term(self) -> None:
        if self._role.term != self._told_term:
            self._told_term = self._role.term
            stale = {} if self._has_run() else {"checkpoint": None, "best_checkpoint": None}
            self._progress.update(term=self._role.term, **stale)

    def _look(self) -> Ledger:
        assert self.storage
        with storage_faults.while_opening():
            return takeover.look(self.storage, self._retention())
