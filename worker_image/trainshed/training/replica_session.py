"""A replica group's session. Its ranks meet as a job's do, but one group at a time holds the run.

The others only read it: their reports and checkpoints are the committer's over again, and are
dropped.
"""

import math

from trainshed import checkpoints
from trainshed.checkpoints.commit import takeover
from trainshed.checkpoints.commit.run import Run
from trainshed.checkpoints.commit.state import RunState
from trainshed.ipc import replica_group
from trainshed.protocol.messages import Replica
from trainshed.runtime import attempt_config, background
from trainshed.training import storage_faults
from trainshed.training.commit.committer import Committer
from trainshed.training.commit.election import ElectionClient
from trainshed.training.session import Outcome, Session, Start
from trainshed.training.settings import RunSettings


class ReplicaSession(Session):
    def __init__(self, settings: RunSettings, replica: Replica) -> None:
        self._replica = replica
        self._election = ElectionClient(replica.index)  # only the group's rank 0 uses it
        self._opened_in = 0  # the term in which `_committer` got its run
        self._told_term = 0
        super().__init__(settings)

    def join(self) -> None:
        super().join()
        self.reporter.leadership = self

    def acquire(self, has_files: bool) -> bool:
        if not replica_group.has_manager:
            replica_group.note_in_step()
        is_elected = self._election.offer(checkpoint=has_files)
        if is_elected and has_files:
            try:
                self._take_over()
            except BaseException:
                self._election.saved()
                raise
        self._tell_term()
        return is_elected

    def release(self) -> None:
        committer, count = self._committer, self.reporter.count

        def await_commit() -> None:
            assert committer
            committer.wait(count)
            if committer.validator:
                committer.validator.wait(count)
            self._election.saved()

        background.start(await_commit)

    def answer(self, question: tuple[object, ...]) -> object:
        if question[0] == "entries" and self.storage and not self._has_run():
            return self._look().ranked
        return super().answer(question)

    def _hold(self) -> None:
        self._election.is_anyone_reading()  # from here on, what we find in storage stays there
        is_first = self._replica.index == 0 and not self._replica.returning
        if is_first and self._election.begin():
            self._opened_in = self._election.term
            self._tell_term()
            super()._hold()
            return
        self._committer = Committer(
            None, self._hooks, self._progress, self.lifecycle.fail_in_background
        )
        if self.storage:
            found = self._look()
            latest = found.latest.directory if found.latest else None
            self._start = self._resumed = Start("", found.report_count, latest)

    def _open_run(self) -> Run:
        config = attempt_config.current()
        assert config
        assert self.storage
        # Not our attempt's number: a group that has trained for long takes over from newer ones.
        claimant = checkpoints.Claimant(
            config.job.uid, replica_group.lighthouse_term(self._election.term)
        )
        return Run(self.storage, self._retention(), claimant, self._election.is_anyone_reading)

    def _close_run(self) -> None:
        assert self._committer
        if not self._election.finish():
            self._committer.settle_uploaded()
            return
        self._take_over()
        self._tell_term()
        super()._close_run()
        self._election.saved()

    def _outcome(self, return_value: object) -> Outcome:
        is_rank_zero = self._committer and self._replica.index == 0
        if self._has_run() or not (is_rank_zero and self.storage):
            return super()._outcome(return_value)
        self._election.await_outcome()
        found = self._look()
        best = found.ranked[-(self.settings.num_to_keep or 0) :]
        return Outcome(
            return_value=return_value,
            storage=self.storage,
            latest=self.reported(found.latest) if found.latest else None,
            best=[self.reported(entry) for entry in best],
        )

    def _has_run(self) -> bool:
        return 0 < self._election.term == self._opened_in

    def _take_over(self) -> None:
        """Even a run that we have open is opened anew: another group may have held it meanwhile."""
        assert self._committer
        if self._has_run():
            return
        self._committer.wait(math.inf)
        if self._committer.validator:
            self._committer.validator.wait(math.inf)
        super()._hold()
        self._opened_in = self._election.term
        self.reporter.committer = self._committer
        self.reporter.count = max(self.reporter.count, self._start.report_count)
        self._progress.update(reports=self.reporter.count)
        self.start_validating()

    def _tell_term(self) -> None:
        if self._election.term != self._told_term:
            self._told_term = self._election.term
            stale = {} if self._has_run() else {"checkpoint": None, "best_checkpoint": None}
            self._progress.update(term=self._election.term, **stale)

    def _look(self) -> RunState:
        assert self.storage
        with storage_faults.while_opening():
            return takeover.look(self.storage, self._retention())
