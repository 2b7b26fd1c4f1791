"""Transformers 5 saves some models' weights under older names, such as the experts of a mixture.

Its Trainer does not rename them as it resumes, and so would train on from the initial ones.
"""

import copy
from collections.abc import Callable
from typing import Any

from trainshed.integrations.transformers.scope import Scope


def hook(trainer: Any, scope: Scope) -> None:
    def load(proceed: Callable[..., Any], path: str, *args: Any, **kwargs: Any) -> None:
        def complete(warn: Callable[..., Any], result: Any) -> None:
            model = trainer.accelerator.unwrap_model(trainer.model, keep_torch_compile=False)
            is_pretrained = hasattr(type(model), "from_pretrained") and hasattr(model, "config")
            if not (result.missing_keys and result.unexpected_keys and is_pretrained):
                warn(result)
                return
            renamed = type(model).from_pretrained(path, config=copy.deepcopy(model.config))
            tensors = renamed.state_dict()
            missing = {name: tensors[name] for name in result.missing_keys if name in tensors}
            model.load_state_dict(missing, strict=False)

        with Scope() as loading:
            loading.wrap(trainer, _issue_warnings_after_load=complete)
            proceed(path, *args, **kwargs)

    scope.wrap(trainer, _load_from_checkpoint=load)
