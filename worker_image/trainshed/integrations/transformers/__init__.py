"""The adapter to the Trainer of Transformers: see docs/concepts/frameworks.md."""

import importlib
from typing import Any

from trainshed.runtime import import_hooks


def install() -> None:
    import_hooks.after_import({"transformers.trainer": _patch})


def _patch(module: Any) -> None:
    # Only now, since the rest imports torch.
    importlib.import_module(f"{__name__}.patches").patch(module)
