"""One call of `train()` or `fit()`. Every rank calls the same methods, in the same order."""

import contextlib
import os
import pathlib
import shutil
import sys
from collections.abc import Callable
from typing import NoReturn

from trainshed.ipc import channel, steps, stop_step
from trainshed.ipc.packets import Kind
from trainshed.protocol.job import RESUME_DIR
from trainshed.resuming import place, records, rescues
from trainshed.resuming.details import digest
from trainshed.resuming.records import Record, Save
from trainshed.resuming.world import World
from trainshed.runtime import attempt_config

_MOST_CANDIDATES = 8  # older saves are remembered only as this call's
_MOST_ENDED_CALLS = 8  # that the adapter keeps a checkpoint of
_STEPS_ON_TRIAL = 3  # a failure so soon after a resume may come from a rescued checkpoint


class Call:
    def __init__(self, world: World, output: str, shape: object, details: object = None) -> None:
        """`output` is where the program saves. The `repr` of `shape` tells its calls apart, and
        must be the same in every attempt, at any world size. If that of `details` changes, a call
        that has returned trains again."""
        config = attempt_config.current()
        assert config
        self.world = world
        self.shape = digest(shape)
        self.rescued: rescues.Rescued | None = None  # what it has resumed from, if so
        self._config = config
        self._steps = 0
        self._base = place.base(config, "." if _is_url(output) else output)
        self._outlives_pod = place.outlives_pod(config, self._base)
        self._directory = pathlib.Path(self._base, RESUME_DIR, config.job.run)
        self._record = Record(
            name="",
            identity=digest([sys.argv, self._stored(output), shape]),
            shape=self.shape,
            output=self._stored(output),
            details=digest(details),
            job_uid=config.job.uid,
            attempt=config.attempt,
        )
        self._others: list[Record] = []
        self._agreement: stop_step.Agreement | None = None
        self.is_kept = False  # there is a place for its record and its checkpoint

    def choose(self, own: str | None, step_if_whole: Callable[[str], int | None]) -> str | None:
        """The checkpoint to resume from. `own` is the program's choice, which may differ by rank.

        `step_if_whole` judges one that no record vouches for, by its files alone.
        """
        opened = self.world.ask_rank_zero(lambda: self._open(own))
        if opened is None:
            return own
        self._record, self._others, is_first = opened
        self.is_kept = True
        if self.world.leads_pod:
            channel.send(Kind.RESUME_DIR, {"path": str(self._directory)})
        self._protect_earlier_calls()

        def step_if_sound(path: str) -> int | None:
            return None if records.is_altered(path) else step_if_whole(path)

        path = own if is_first else self._choose_regular(own, step_if_sound)
        step = self.world.ask_rank_zero(lambda: self._step_of(path, step_if_sound))
        if rescued := self._choose_rescued(step):
            path, step = rescued.path, rescued.step
        if self.world.leads_pod:
            if step is not None and not is_first:
                channel.send(Kind.SAVED, {"step": step})
            rescues.remove_all(self.own_path(""), but=rescued)
        return path

    def _choose_regular(
        self, own: str | None, step_if_whole: Callable[[str], int | None]
    ) -> str | None:
        known = {save.path for one in (self._record, *self._others) for save in one.saves}
        is_foreign = self.world.all(own is not None and self._stored(own) not in known)
        candidates = self._record.saves[-_MOST_CANDIDATES:]
        whole = next((s for s in reversed(candidates) if self._is_whole(s, step_if_whole)), None)
        if own and is_foreign:  # such as one that `report()` holds
            found = self.world.gather(step_if_whole(own))
            if not whole or (len(set(found)) == 1 and (found[0] or 0) > whole.step):
                return own
        # The program may have changed its files after the save, or each pod may have its own.
        completed = own and any(s.files and s.path == self._stored(own) for s in candidates)
        if not whole and self.world.all(bool(own and completed and step_if_whole(own) is not None)):
            return own
        first = self._record.first_choice
        return self._resolved(whole.path) if whole else first and self._resolved(first)

    def _step_of(self, path: str | None, step_if_whole: Callable[[str], int | None]) -> int | None:
        saves = (save for save in self._record.saves if path and save.path == self._stored(path))
        known = next((save.step for save in saves if save.files), None)
        return step_if_whole(path) if path and known is None else known

    def _choose_rescued(self, after: int | None) -> rescues.Rescued | None:
        config, world = self._config, self.world
        for found in world.ask_rank_zero(
            lambda: rescues.find(self.own_path(""), self.shape, config)
        ):
            rescued = rescues.moved(found, self.own_path(""))
            is_whole = not world.leads_pod or records.has_files(rescued.path, rescued.files)
            if rescued.step > (after or 0) and world.all(is_whole):
                if world.rank == 0:
                    rescues.note_trial(rescued, config)
                self.rescued = rescued
                return rescued
        return None

    def begin(self) -> None:
        """From here to `end`, a drain stops the call at a step."""
        if self.is_kept and self._outlives_pod:  # or SIGTERM may have the program save elsewhere
            self._agreement = stop_step.Agreement(self.world.rank, self.world.size)
            self.world.gather(None)  # all can answer before any is asked
            self._agreement.announce()

    def must_stop(self) -> bool:
        """After each step at which a save is possible. If so, save that step, and `stop`."""
        self._steps += 1
        if self._steps == _STEPS_ON_TRIAL and self.rescued and self.world.rank == 0:
            rescues.note_proven(self.rescued)
        return bool(self._agreement and self._agreement.is_last_step())

    def has_saved(self, step: int) -> bool:
        """Whether a restart could resume from `step`, even if the program's own saves were lost."""
        saves = [save for save in self._record.saves if save.step == step and save.files]
        return self.world.ask_rank_zero(
            lambda: any(
                _outlives_pod(save.path) and os.path.exists(self._resolved(save.path))
                for save in saves
            )
        )

    def wants_last_save(self, step: int) -> bool:
        """At the call's end: whether to save it, so that a restart need not train it again."""
        return not self.has_saved(step) and self.world.ask_rank_zero(self._has_room)

    def own_path(self, name: str) -> str:
        """For a checkpoint that the program has not asked for. Each replaces the one before."""
        return str(self._directory / self._record.name / name)

    def note_saving(self, path: str, step: int) -> None:
        """Before any rank writes a checkpoint."""
        if not self.is_kept:
            return
        stored = self._stored(path)
        for record in (self._record, *self._others):
            kept = [save for save in record.saves if save.path != stored]
            has_changed, record.saves = kept != record.saves, kept
            if record is self._record:
                record.saves.append(Save(path=stored, step=step))
            if has_changed or record is self._record:
                self._write(record)
        self.world.gather(None)

    def note_saved(self, path: str) -> None:
        """Once this rank has written its part. Only then may an older checkpoint be removed."""
        if not self.is_kept:
            return
        self.world.gather(None)
        listings = self.world.gather(records.list_files(path) if self.world.leads_pod else {})
        *earlier, save = self._record.saves
        assert save.path == self._stored(path)
        save.files = {name: size for one in listings for name, size in one.items()} or None
        replaced = [old for old in earlier if self._is_own(old) and self._is_own(save)]
        earlier = [old for old in earlier if old not in replaced]
        for old in earlier[:-_MOST_CANDIDATES]:
            old.files = None
        self._record.saves = [*earlier, save]
        self._write(self._record)
        self.world.gather(None)
        if self.world.leads_pod:
            channel.send(Kind.SAVED, {"step": save.step})
            for old in replaced:
                _remove(self._resolved(old.path))
            rescues.remove_all(self.own_path(""))

    def stop(self) -> NoReturn:
        """End the drain, and wait to be killed."""
        assert self._agreement
        for output in (sys.stdout, sys.stderr):
            with contextlib.suppress(AttributeError, OSError, ValueError):
                output.flush()
        self.world.gather(None)
        self._agreement.leave()

    def end(self) -> None:
        """However the call ends. It makes no collective."""
        if self._agreement:
            self._agreement.close()
            self._agreement = None
        if self.is_kept and sys.exc_info()[1] is None:
            self._record.has_returned = True
            self._write(self._record)

    def _open(self, own: str | None) -> tuple[Record, list[Record], bool] | None:
        """On rank 0: this call's record, the other calls', and whether this is its first start."""
        call = self._record
        try:
            known = records.read_all(self._directory)
            if found := records.claim(known, call):
                call.name, call.first_choice = found.name, found.first_choice
                call.saves = found.saves
            else:
                call.name = str(1 + max((int(record.name) for record in known), default=0))
                call.first_choice = own and self._stored(own)
            records.write(self._directory, call)
        except OSError as error:
            steps.warn(f"the adapter can neither save nor resume, since it got {error}")
            return None
        return call, [record for record in known if record is not found], found is None

    def _is_whole(self, save: Save, step_if_whole: Callable[[str], int | None]) -> bool:
        path = self._resolved(save.path)
        if not self.world.leads_pod:
            return self.world.all(True)
        if save.files:
            return self.world.all(records.has_files(path, save.files))
        # The save was cut short. Under a name that is used again, the file may be the last one.
        return self.world.all(step_if_whole(path) is not None)

    def _protect_earlier_calls(self) -> None:
        """This call may overwrite or rotate away the checkpoint that one of them ended with."""
        now = self._record.job_uid, self._record.attempt
        for other in self._others:
            is_rival = (other.job_uid, other.attempt) == now and other.output == self._record.output
            last = other.saves[-1] if is_rival and other.saves else None
            if not (last and last.files) or self._is_own(last):
                continue
            if not self.world.ask_rank_zero(self._has_room):
                return
            copy = self._directory / other.name / os.path.basename(last.path)
            # Rank 0 first, so that pods which share the directory find nothing left to copy.
            for has_turn in (self.world.rank == 0, self.world.leads_pod):
                for name in last.files if has_turn else ():
                    _copy_if_missing(pathlib.Path(self._resolved(last.path), name), copy / name)
                self.world.gather(None)
            other.saves.append(Save(path=self._stored(str(copy)), step=last.step, files=last.files))
            self._write(other)

    def _has_room(self) -> bool:
        """For one more ended call. A sweep may make hundreds, and the disk is the program's."""
        own = (save for other in self._others for save in other.saves if self._is_own(save))
        held = [save for save in own if os.path.exists(self._resolved(save.path))]
        saves = (save for record in (self._record, *self._others) for save in record.saves)
        largest = max((sum(save.files.values()) for save in saves if save.files), default=0)
        return len(held) < _MOST_ENDED_CALLS and shutil.disk_usage(self._base).free >= 3 * largest

    def _write(self, record: Record) -> None:
        if self.world.rank == 0:
            records.write(self._directory, record)

    def _is_own(self, save: Save) -> bool:
        return save.path.startswith(f"{RESUME_DIR}/")

    def _stored(self, path: str) -> str:
        if _is_url(path):
            return path
        real = os.path.realpath(path)
        return os.path.relpath(real, self._base) if _is_within(real, self._base) else real

    def _resolved(self, stored: str) -> str:
        return stored if _is_url(stored) else os.path.join(self._base, stored)


def _outlives_pod(stored: str) -> bool:
    """In doubt it does not, and the adapter saves a checkpoint of its own."""
    config = attempt_config.current()
    return not os.path.isabs(stored) and bool(config and config.job.keep_paths is None)


def _is_url(path: str) -> bool:
    return "://" in path


def _is_within(path: str, directory: str) -> bool:
    return os.path.commonpath([path, directory]) == directory


def _copy_if_missing(source: pathlib.Path, target: pathlib.Path) -> None:
    if source.exists() and not (target.exists() and target.stat().st_size == source.stat().st_size):
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)


def _remove(path: str) -> None:
    """Every pod that shares the directory does so at once."""
    shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        os.unlink(path)
