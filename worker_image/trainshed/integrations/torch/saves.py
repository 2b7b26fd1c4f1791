"""Times the calls with which a program that has no adapter writes its tensors."""

import functools
import io
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from trainshed.ipc import steps
from trainshed.runtime import import_hooks

_WRITERS = {
    "torch": ["save"],
    "torch.distributed.checkpoint": ["save", "async_save"],
    "safetensors.torch": ["save_file"],
    "lightning.fabric.plugins.io.torch_io": ["TorchCheckpointIO.save_checkpoint"],
    "lightning_fabric.plugins.io.torch_io": ["TorchCheckpointIO.save_checkpoint"],
}


def install() -> None:
    import_hooks.after_import({name: functools.partial(_patch, name) for name in _WRITERS})


def _patch(module_name: str, module: ModuleType) -> None:
    for path in _WRITERS[module_name]:
        class_name, _, name = path.rpartition(".")
        owner = getattr(module, class_name, None) if class_name else module
        if write := getattr(owner, name, None):
            timed = _timed(write)
            # Also where it is defined, which is where pickle looks for it.
            for home in (owner, sys.modules.get(write.__module__)):
                if getattr(home, name, None) is write:
                    setattr(home, name, timed)
            # TorchScript knows `torch.save` by its identity.
            jit: Any = sys.modules.get("torch.jit._builtins")
            if operation := getattr(jit, "_find_builtin", lambda _: None)(write):
                jit._register_builtin(timed, operation)


def _timed(write: Callable[..., Any]) -> Callable[..., Any]:
    compiler = getattr(sys.modules.get("torch"), "compiler", None)
    is_compiling = getattr(compiler, "is_compiling", bool)

    @functools.wraps(write)
    def timed(*args: Any, **kwargs: Any) -> Any:
        # A buffer is how torch pickles a tensor, as for a collective.
        if is_compiling() or any(isinstance(one, io.BytesIO) for one in (*args, *kwargs.values())):
            return write(*args, **kwargs)
        with steps.saving():
            return write(*args, **kwargs)

    return timed
