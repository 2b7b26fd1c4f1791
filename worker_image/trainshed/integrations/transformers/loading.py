"""Mends what the Trainer gets wrong as it loads a checkpoint's weights and optimizer."""

import contextlib
import copy
from collections.abc import Callable
from typing import Any

import torch

from trainshed import errors
from trainshed.integrations.transformers import weights
from trainshed.integrations.transformers.scope import Scope


def hook(trainer: Any, scope: Scope, *, is_own: bool, is_asked: bool) -> None:
    """A checkpoint that is not this call's own may rightly be of a model with other weights.

    So may one that the program has asked for, since it may load the rest itself.
    """

    def load_weights(proceed: Callable[..., Any], path: str, *args: Any, **kwargs: Any) -> None:
        has_ours = is_own and weights.are_in(path) and not weights.is_sharded(trainer)

        def complete(warn: Callable[..., Any], result: Any) -> None:
            if has_ours:
                return
            missing = result.missing_keys
            if is_own and missing and result.unexpected_keys:
                missing = _load_renamed(trainer, path, missing)
            if is_own and not is_asked:
                _require(trainer.model, path, missing)
            if missing or not result.missing_keys:
                warn(result)

        # The Trainer refuses weights that a subclass has saved in another file or layout.
        with Scope() as loading, contextlib.suppress(*(ValueError, RuntimeError) * has_ours):
            loading.wrap(trainer, _issue_warnings_after_load=complete)
            proceed(path, *args, **kwargs)
        if has_ours:
            weights.load(trainer, path)

    def load_optimizer(proceed: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        with Scope() as loading:
            loading.wrap(torch, load=_load_to_any_cpu)
            proceed(*args, **kwargs)

    scope.wrap(
        trainer, _load_from_checkpoint=load_weights, _load_optimizer_and_scheduler=load_optimizer
    )


def _require(model: Any, path: str, missing: list[str]) -> None:
    if lost := weights.trainable_among(model, missing):
        summary = f"cannot resume from {path}, which lacks the trained weight {lost[0]}"
        raise errors.PermanentError("RunDamaged", summary)


def _load_renamed(trainer: Any, path: str, missing: list[str]) -> list[str]:
    """Transformers 5 saves some weights under older names, such as the experts of a mixture.

    Its Trainer does not rename them as it resumes, and would train on from the initial ones.
    Returns the names that are still missing.
    """
    model = weights.model_of(trainer)
    if not (hasattr(type(model), "from_pretrained") and hasattr(model, "config")):
        return missing
    config = copy.deepcopy(model.config)
    loaded, found = type(model).from_pretrained(path, config=config, output_loading_info=True)
    tensors = loaded.state_dict()
    names = (set(missing) & tensors.keys()) - set(found["missing_keys"])
    model.load_state_dict({name: tensors[name] for name in names}, False)
    return [name for name in missing if name not in names]


def _load_to_any_cpu(load: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """With several ranks, Transformers 4 asks for `cpu:0`, which torch refuses."""
    if str(kwargs.get("map_location")).startswith("cpu:"):
        kwargs["map_location"] = "cpu"
    return load(*args, **kwargs)
