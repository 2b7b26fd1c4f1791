"""What no rank holds whole goes through `torch.distributed.checkpoint`, which cuts it anew."""

from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint import state_dict as canonical


def save(directory: str, items: dict[str, Any]) -> None:
    """torch would take a step with an optimizer that has no state yet, so that is left out."""
    wanted = [name for name, one in items.items() if not _is_optimizer(one) or one.state]
    dcp.save({name: _get(name, items) for name in wanted}, checkpoint_id=directory)


def load(directory: str, items: dict[str, Any]) -> None:
    keys = dcp.FileSystemReader(directory).read_metadata().planner_data.values()
    names, parameters = {key[0] for key in keys}, {key[:3] for key in keys}
    states = {}
    for name, one in items.items():
        if not _is_optimizer(one):
            states[name] = _get(name, items)
        elif name in names:
            one.zero_grad()  # or torch makes no state to load into
            state = states[name] = _get(name, items)
            stepped = [key for key in state["state"] if (name, "state", key) in parameters]
            state["state"] = {key: state["state"][key] for key in stepped}
    dcp.load(states, checkpoint_id=directory)
    for name, state in states.items():
        if _is_optimizer(one := items[name]):
            options = canonical.StateDictOptions(strict=False)
            canonical.set_optimizer_state_dict(_owner(name, items), one, state, options=options)
        elif isinstance(one, torch.nn.Module):
            canonical.set_model_state_dict(one, state)
        else:
            one.load_state_dict(state)


def _get(name: str, items: dict[str, Any]) -> Any:
    if _is_optimizer(one := items[name]):
        return canonical.get_optimizer_state_dict(_owner(name, items), one)
    is_module = isinstance(one, torch.nn.Module)
    return canonical.get_model_state_dict(one) if is_module else one.state_dict()


def _is_optimizer(one: object) -> bool:
    return isinstance(one, torch.optim.Optimizer)


def _owner(name: str, items: dict[str, Any]) -> Any:
    needed = {id(one) for group in items[name].param_groups for one in group["params"]}
    for one in items.values():
        if isinstance(one, torch.nn.Module) and needed <= set(map(id, one.parameters())):
            return one
    raise ValueError(f"state.{name} is sharded, so one named module must hold all its parameters")
