"""Mends what the Trainer gets wrong as it loads a checkpoint's weights and optimizer."""

import copy
from collections.abc import Callable
from typing import Any

import torch

from trainshed.integrations.transformers.scope import Scope


def hook(trainer: Any, scope: Scope, *, is_own: bool) -> None:
    """A checkpoint that is not this call's own may rightly be of a model with other weights."""

    def load_weights(proceed: Callable[..., Any], path: str, *args: Any, **kwargs: Any) -> None:
        def complete(warn: Callable[..., Any], result: Any) -> None:
            is_renamed = is_own and result.missing_keys and result.unexpected_keys
            if not (is_renamed and _load_renamed(trainer, path, result.missing_keys)):
                warn(result)

        with Scope() as loading:
            loading.wrap(trainer, _issue_warnings_after_load=complete)
            proceed(path, *args, **kwargs)

    def load_optimizer(proceed: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        with Scope() as loading:
            loading.wrap(torch, load=_load_to_any_cpu)
            proceed(*args, **kwargs)

    scope.wrap(
        trainer, _load_from_checkpoint=load_weights, _load_optimizer_and_scheduler=load_optimizer
    )


def _load_renamed(trainer: Any, path: str, missing: list[str]) -> bool:
    """Transformers 5 saves some weights under older names, such as the experts of a mixture.

    Its Trainer does not rename them as it resumes, and would train on from the initial ones.
    """
    model = trainer.accelerator.unwrap_model(trainer.model, keep_torch_compile=False)
    if not (hasattr(type(model), "from_pretrained") and hasattr(model, "config")):
        return False
    tensors = type(model).from_pretrained(path, config=copy.deepcopy(model.config)).state_dict()
    model.load_state_dict({name: tensors[name] for name in missing if name in tensors}, False)
    return True


def _load_to_any_cpu(load: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """With several ranks, Transformers 4 asks for `cpu:0`, which torch refuses."""
    if str(kwargs.get("map_location")).startswith("cpu:"):
        kwargs["map_location"] = "cpu"
    return load(*args, **kwargs)
