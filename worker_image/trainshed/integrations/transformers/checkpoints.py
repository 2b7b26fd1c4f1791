"""One call's checkpoints: which to resume from, and saves that count only once they are whole."""

import contextlib
import copy
import functools
import hashlib
import os
import pathlib
import shutil
from collections.abc import Callable
from typing import Any

from trainshed.integrations.transformers import figures, files, weights
from trainshed.integrations.transformers.scope import Scope
from trainshed.ipc import steps
from trainshed.resuming import details, records
from trainshed.resuming.call import Call
from trainshed.resuming.world import World

# Not the batch's size or the accumulation, which programs derive from the number of workers.
_SETTINGS = "max_steps num_train_epochs learning_rate lr_scheduler_type weight_decay optim seed"


class Checkpoints:
    def __init__(self, module: Any, trainer: Any) -> None:
        args = trainer.args
        leads_pod = args.local_process_index == 0
        self._world = World(rank=args.process_index, size=args.world_size, leads_pod=leads_pod)
        self._module, self._trainer = module, trainer
        self._shape = self._world.ask_rank_zero(lambda: _shape(trainer))
        more = args.run_name, details.of_data(trainer.train_dataset)
        self.call = Call(self._world, os.fspath(args.output_dir), self._shape, more)
        self.named: str | None = None  # the checkpoint that the program has asked for
        self._id = ""
        self._write = trainer._save_checkpoint
        self._latest: tuple[str, int, dict[str, int]] | None = None  # its path, step and files

    def choose(self, own: Any) -> Any:
        output = pathlib.Path(self._trainer.args.output_dir)
        named = own
        if own is True:
            named = self._module.get_last_checkpoint(output) if output.is_dir() else None
        self.named = named = files.instead_of_half_written(os.fspath(named)) if named else None
        self._world.gather(None)
        if self._world.leads_pod:
            files.remove_half_written(output)
        self._world.gather(None)
        chosen = self.call.choose(named, files.step_if_whole)
        if self.call.is_kept:
            self._id = self._world.ask_rank_zero(lambda: files.call_id(self.call.own_path("id")))
        # With nothing to resume from, `True` is still the error that Transformers makes of it.
        return chosen or own is True

    def read_state(self, path: str) -> dict[str, Any] | None:
        """What `save` has added, if it holds for this call. Another's end is not this one's."""
        state = files.read_state(path, self._world.rank)
        if (
            not state
            or state["shape"] != self._shape
            or (state["stops"] and state["call"] != self._id)
        ):
            return None
        return state

    def note_resumed(self, path: str) -> None:
        if not self.call.rescued:  # which stands in for no checkpoint
            self._note(path, self._trainer.state.global_step)

    def has_this_step(self) -> bool:
        step = self._trainer.state.global_step
        if not (self._latest and self._latest[1] == step):
            return False
        path, _, sizes = self._latest
        # A callback may have taken files out of it since.
        return self._world.all(records.has_files(path, sizes)) and self.call.has_saved(step)

    @steps.saving()
    def save(self, state: dict[str, Any] | None, phase: str, *args: Any, **kwargs: Any) -> None:
        """The program's own. Nothing is pushed or rotated away until every rank has finished."""
        trainer, later = self._trainer, list[Callable[[], Any]]()
        step = trainer.state.global_step
        path = os.path.join(trainer._get_output_dir(trial=None), f"checkpoint-{step}")

        def defer(function: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
            later.append(functools.partial(function, *args, **kwargs))

        spare = self._keep_spare(path, step) if self._would_overwrite(path) else None
        self._mark(path)
        if trainer.args.save_only_model:
            self._world.gather(None)
        else:
            self.call.note_saving(path, step)
        with Scope() as scope:
            scope.wrap(trainer, _push_from_checkpoint=defer)
            if hasattr(self._module, "rotate_checkpoints"):
                scope.wrap(self._module, rotate_checkpoints=defer)
            else:
                scope.wrap(trainer, _rotate_checkpoints=defer)
            self._write(*args, **kwargs)
        if trainer.args.save_only_model:  # which is not enough to resume from
            self.save_own(state, phase, also_marked=path)
        else:
            self._add_state(path, state)
            self._world.gather(None)
            self._commit(path, step)
        if spare and self._world.leads_pod:
            shutil.rmtree(spare, ignore_errors=True)
        for function in later:
            function()

    @steps.saving()
    def save_own(self, state: dict[str, Any] | None, phase: str, also_marked: str = "") -> None:
        """One that the program cannot see. `phase` keeps it from overwriting the one before."""
        step = self._trainer.state.global_step
        directory = self.call.own_path(phase)
        if self._would_overwrite(os.path.join(directory, f"checkpoint-{step}")):
            directory += "-again"
        path, problem = os.path.join(directory, f"checkpoint-{step}"), None
        self.call.note_saving(path, step)
        try:
            self._mark(path)
            self._write_unseen(directory)
            self._add_state(path, state)
        except Exception as error:  # the program has not asked for it, and must not fail of it
            if self._world.size > 1 and weights.is_sharded(self._trainer):
                raise  # the other ranks are in the save's collectives, and would meet none of ours
            problem = f"{type(error).__name__}: {error}"
        problem = next(filter(None, self._world.gather(problem)), None)
        if also_marked:
            self._unmark(also_marked)
        if problem:
            steps.warn(f"trainshed could not save a checkpoint of the Trainer ({problem})")
            shutil.rmtree(path, ignore_errors=True)
        else:
            self._commit(path, step)

    def write_alone(self, directory: str, states: list[dict[str, Any]]) -> str:
        """For all ranks, by one that acts as rank 0."""
        path = os.path.join(directory, f"checkpoint-{self._trainer.state.global_step}")
        self._write_unseen(directory)
        weights.add(self._trainer, path)
        for rank, state in enumerate(states):
            self._write_state(path, rank, state)
        return path

    def update_random_state(self, random: dict[str, Any]) -> None:
        if self._latest and self._latest[1] == self._trainer.state.global_step:
            files.write_random_state(self._latest[0], self._world.rank, random)

    def _would_overwrite(self, path: str) -> bool:
        """Whether `path` holds the latest checkpoint, which may be the only one."""
        if not (self._latest and self._latest[1] == self._trainer.state.global_step):
            return False
        latest, _, sizes = self._latest
        is_same = os.path.realpath(latest) == os.path.realpath(path)
        return self._world.all(is_same and records.has_files(path, sizes))

    def _keep_spare(self, path: str, step: int) -> str | None:
        """A copy to resume from, while the program saves a step for the second time."""
        world, problem = self._world, None
        spare = self.call.own_path(os.path.join("spare", os.path.basename(path)))
        if world.leads_pod:
            shutil.rmtree(spare, ignore_errors=True)
        self.call.note_saving(spare, step)
        # Rank 0 first, so that pods which share the directory find nothing left to copy.
        for has_turn in (world.rank == 0, world.leads_pod and world.rank != 0):
            try:
                if has_turn:
                    self._mark(spare)
                    files.copy_missing(path, spare)
            except OSError as error:
                problem = str(error)
            if problem := next(filter(None, world.gather(problem)), None):
                steps.warn(f"trainshed could not copy a checkpoint of the Trainer ({problem})")
                shutil.rmtree(spare, ignore_errors=True)
                return None
        self._unmark(spare)
        self.call.note_saved(spare)
        return spare

    def _write_unseen(self, directory: str) -> None:
        trainer = self._trainer
        with Scope() as scope:
            scope.set(
                trainer.args,
                output_dir=directory,
                push_to_hub=False,
                save_only_model=False,
                save_total_limit=None,
                save_strategy=type(trainer.args.save_strategy)("no"),  # so it is never the best
            )
            callbacks = copy.deepcopy(trainer.state.stateful_callbacks)
            scope.set(trainer.state, stateful_callbacks=callbacks)
            scope.set(trainer, _get_output_dir=lambda trial: directory)
            scope.wrap(self._module.safetensors.torch, save_file=_save_untied)
            self._write(trainer.model_wrapped, None)

    def _add_state(self, path: str, state: dict[str, Any] | None) -> None:
        weights.add(self._trainer, path)
        if state:
            self._write_state(path, self._world.rank, state)

    def _write_state(self, path: str, rank: int, state: dict[str, Any]) -> None:
        whose = {"call": self._id, "shape": self._shape, "size": self._world.size}
        files.write_state(path, rank, state | whose)

    def _mark(self, path: str) -> None:
        if self._world.leads_pod:
            os.makedirs(path, exist_ok=True)
            pathlib.Path(path, files.MARK).touch()

    def _unmark(self, path: str) -> None:
        if self._world.leads_pod:
            pathlib.Path(path, files.MARK).unlink(missing_ok=True)

    def _commit(self, path: str, step: int) -> None:
        self._unmark(path)
        self.call.note_saved(path)
        self._note(path, step)

    def _note(self, path: str, step: int) -> None:
        self._latest = path, step, records.list_files(path) if self._world.leads_pod else {}
        figures.note_checkpoint(self._trainer, path)


def _shape(trainer: Any) -> str:
    # Once FSDP has wrapped a model, it has this rank's shards. `model_init` has not yet made one.
    is_known = not (trainer.is_fsdp_enabled or trainer.model_init)
    parameters = trainer.model.parameters() if is_known else ()
    sizes = [tuple(getattr(one, "ds_shape", one.shape)) for one in parameters]
    length = None
    with contextlib.suppress(TypeError, NotImplementedError):
        length = len(trainer.train_dataset)
    settings = [str(getattr(trainer.args, name, None)) for name in _SETTINGS.split()]
    return hashlib.sha256(repr((sizes, length, settings)).encode()).hexdigest()


def _save_untied(save: Callable[..., None], tensors: dict[str, Any], *args: Any, **kw: Any) -> None:
    """safetensors refuses a plain module's tied weights, which its program may never save."""
    seen = set()
    for name, tensor in (tensors := dict(tensors)).items():
        address = tensor.untyped_storage().data_ptr()
        tensors[name] = tensor.detach().cpu().clone() if address in seen else tensor.contiguous()
        seen.add(address)
    save(tensors, *args, **kw)
