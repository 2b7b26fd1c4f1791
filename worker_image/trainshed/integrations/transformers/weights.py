"""The weights that training changes, for a checkpoint whose own may not be the whole of them."""

import pathlib
from typing import Any

import torch

_FILE = "trainshed_weights.pth"
_STANDARD_FILES = ("model*.safetensors", "pytorch_model*.bin")


def is_sharded(trainer: Any) -> bool:
    """Then every rank takes part in a save, and the strategy stores the weights itself."""
    kinds = ("is_fsdp_enabled", "is_deepspeed_enabled", "is_tp_enabled")
    return any(getattr(trainer, kind, False) for kind in kinds)


def model_of(trainer: Any) -> Any:
    return trainer.accelerator.unwrap_model(trainer.model, keep_torch_compile=False)


def add(trainer: Any, path: str) -> None:
    if not trainer.args.should_save or is_sharded(trainer):
        return
    file, model = pathlib.Path(path, _FILE), model_of(trainer)
    if _has_all(trainer, model, pathlib.Path(path)):
        file.unlink(missing_ok=True)  # an earlier call's
        return
    changing = [one for one in model.parameters() if one.requires_grad]
    changing += [one for group in trainer.optimizer.param_groups for one in group["params"]]
    if not getattr(model, "is_quantized", False):  # or its buffers may be the frozen weights
        changing += model.buffers()
    wanted = set(map(id, changing))
    tensors = torch.nn.Module.state_dict(model, keep_vars=True)
    torch.save({name: one.detach() for name, one in tensors.items() if id(one) in wanted}, file)


def are_in(path: str) -> bool:
    return pathlib.Path(path, _FILE).exists()


def load(trainer: Any, path: str) -> None:
    tensors = torch.load(pathlib.Path(path, _FILE), map_location="cpu", weights_only=True)
    torch.nn.Module.load_state_dict(model_of(trainer), tensors, strict=False)


def trainable_among(model: Any, missing: list[str]) -> list[str]:
    """Without those that are tied to a parameter which is not missing."""
    named, absent = dict(model.named_parameters(remove_duplicate=False)), set(missing)
    loaded = {id(one) for name, one in named.items() if name not in absent}
    return [name for name, one in named.items() if one.requires_grad and id(one) not in loaded]


def _has_all(trainer: Any, model: Any, directory: pathlib.Path) -> bool:
    """PEFT's files do not: they lack what a program has unfrozen by hand."""
    savers = [trainer.save_model, trainer._save, model.state_dict]
    savers += [model.save_pretrained] if hasattr(model, "save_pretrained") else []
    homes = (getattr(saver, "__globals__", {}).get("__name__", "") for saver in savers)
    left_out = list(getattr(model, "_keys_to_ignore_on_save", None) or ())
    return (
        all(home.startswith(("transformers.", "torch.", "trainshed.")) for home in homes)
        and any(file for pattern in _STANDARD_FILES for file in directory.glob(pattern))
        and not trainable_among(model, left_out)
    )
