"""Has a `ModelCheckpoint` keep the files, names and best models of an undisturbed run."""

import contextlib
import os
from typing import Any

from trainshed.integrations.lightning import places

_FORGOTTEN = (
    "_defer_save_until_validation",
    "_last_checkpoint_saved",
    "_last_global_step_saved",
    "current_score",
)


class ModelCheckpoints:
    def __init__(self, pl: Any, trainer: Any) -> None:
        self._pl = pl
        self._trainer = trainer
        self._named = [callback for callback in self._all() if callback.dirpath]
        self._kept: dict[str, set[str]] = {}

    @property
    def named_directory(self) -> str | None:
        return str(self._named[0].dirpath) if self._named else None

    def keep_directories(self, states: dict[str, Any]) -> None:
        """Each attempt gets a new `version_N`, and in another directory the best are forgotten."""
        for callback in self._all():
            if "dirpath" in (state := states.get(callback.state_key, {})):
                if callback not in self._named:
                    callback.dirpath = state["dirpath"]
                state["dirpath"] = callback.dirpath

    def note_kept(self) -> None:
        self._kept = {callback.state_key: _kept(callback) for callback in self._all()}

    def capture(self, place: places.Place, path: str) -> dict[str, Any]:
        """The saver is in the middle of its work, and this is what it will know at the end."""
        states = {
            callback.state_key: {n: v for n, v in vars(callback).items() if n in _FORGOTTEN}
            for callback in self._all()
        }
        saver, trainer = place.saver, self._trainer
        if saver not in self._all():
            return {"states": states}
        own = states[saver.state_key]
        own |= {"_last_checkpoint_saved": path, "_last_global_step_saved": trainer.global_step}
        if place.name == places.VALIDATION_END:
            own["_defer_save_until_validation"] = False
        if saver.save_last and not saver.last_model_path:
            with places.replaced(saver, filename=saver.CHECKPOINT_NAME_LAST):
                metrics = saver._monitor_candidates(trainer)
                name = saver._get_metric_interpolated_filepath_name(metrics, trainer)
            own["last_model_path"] = name
        dropped = self._kept.get(saver.state_key, set()) - _kept(saver)
        return {
            "states": states,
            "owes_last": path != saver.last_model_path,
            "dropped": {old: _modified(old) for old in dropped if saver.save_top_k > 0},
        }

    def restore(self, saved: dict[str, Any]) -> None:
        for callback in self._all():
            vars(callback).update(saved["states"].get(callback.state_key, {}))

    def finish(self, saver: Any, saved: dict[str, Any]) -> None:
        """Do what `saver` may not have done after it wrote the checkpoint that was loaded."""
        if saver not in self._all() or "dropped" not in saved:
            return
        trainer, written = self._trainer, saver._last_checkpoint_saved
        for path, modified in saved["dropped"].items():
            is_the_same = modified and modified == _modified(path)  # a later call may use the name
            if is_the_same and saver._should_remove_checkpoint(trainer, path, written):
                trainer.strategy.remove_checkpoint(path)
        if saved["owes_last"]:
            saver._save_last_checkpoint(trainer, saver._monitor_candidates(trainer))

    def _all(self) -> list[Any]:
        kind = self._pl.callbacks.ModelCheckpoint
        return [callback for callback in self._trainer.callbacks if isinstance(callback, kind)]


def _kept(callback: Any) -> set[str]:
    return {*callback.best_k_models, callback.best_model_path} - {""}


def _modified(path: str) -> int | None:
    with contextlib.suppress(OSError):
        return os.stat(path).st_mtime_ns
    return None
