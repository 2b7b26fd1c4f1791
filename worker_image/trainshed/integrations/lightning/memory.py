"""What a rank has gathered in the course of an epoch, and Lightning's checkpoint leaves out.

A scheduler or an early stop may watch a mean over the epoch, so the weights depend on these.
"""

import contextlib
import dataclasses
import io
from typing import Any

import torch

# The most items and bytes of one list or metric.
IN_A_SAVE, IN_EACH_STEP = (5000, 4 << 20), (128, 64 << 10)
_MOST_GRADIENT_BYTES = 64 << 20  # of all ranks
_LOGGED = ("_callback_metrics", "_logged_metrics", "_progress_bar_metrics", "_current_fx")
_RESULT = ("cumulated_batch_size", "has_reset", "_computed", "_forward_cache", "_update_count")


class Memory:
    def __init__(self, pl: Any, trainer: Any) -> None:
        self._results = pl.trainer.connectors.logger_connector.result
        self._trainer = trainer
        self._module = trainer.lightning_module
        self._owners = {"": self._module} | {one.state_key: one for one in trainer.callbacks}
        # Lightning's manual has programs collect the outputs of their steps in such lists.
        self._lists = [
            (key, name)
            for key, owner in self._owners.items()
            for name, value in vars(owner).items()
            if type(value) is list and not value
        ]
        self._metrics = {
            name: part
            for name, part in self._module.named_modules()
            if hasattr(part, "_defaults") and hasattr(part, "_update_count")  # torchmetrics
        }
        self._metas: dict[str, tuple[Any, Any]] = {}

    def modes(self) -> list[bool]:
        return [part.training for part in self._module.modules()]

    def can_hold_gradients(self) -> bool:
        trainer = self._trainer
        size = sum(p.numel() * p.element_size() for p in self._parameters() if p.requires_grad)
        is_sharded = trainer.strategy.restore_checkpoint_after_setup
        return not is_sharded and size * trainer.world_size <= _MOST_GRADIENT_BYTES

    def capture(self, with_gradients: bool) -> dict[str, Any]:
        trainer = self._trainer
        own = self.own(IN_A_SAVE)
        for key, items in self._held_lists().items():
            # Of a list that is too long, one item spares the epoch's end an empty one.
            own["lists"][key] = own["lists"][key] or portable(items[-1:])
        return own | {
            "should_stop": bool(trainer.should_stop),
            "accumulate_grad_batches": trainer.accumulate_grad_batches,
            "modes": self.modes(),
            "trained": [parameter.requires_grad for parameter in self._parameters()],
            "gradients": [p.grad for p in self._parameters()] if with_gradients else [],
        }

    def own(self, limits: tuple[int, int]) -> dict[str, dict[Any, Any]]:
        """What differs from rank to rank. None stands for what is over the limits."""
        logged, results = (
            self._trainer._logger_connector,
            self._trainer.fit_loop.epoch_loop._results,
        )
        return {
            "logged": {name: portable(getattr(logged, name), limits) for name in _LOGGED},
            "results": {key: self._describe(key, one, limits) for key, one in results.items()},
            "metrics": {
                name: portable(
                    {n: getattr(one, n) for n in (*one._defaults, "_update_count")}, limits
                )
                for name, one in self._metrics.items()
            },
            "lists": {key: portable(items, limits) for key, items in self._held_lists().items()},
        }

    def restore(self, saved: dict[str, Any]) -> None:
        trainer, parts = self._trainer, dict(self._module.named_modules())
        trainer.should_stop = saved["should_stop"]
        trainer.accumulate_grad_batches = saved["accumulate_grad_batches"]
        for part, is_training in _pairs(list(self._module.modules()), saved["modes"]):
            part.training = is_training
        for parameter, is_trained in _pairs(self._parameters(), saved["trained"]):
            if parameter.requires_grad != is_trained:
                parameter.requires_grad = is_trained
        for parameter, gradient in _pairs(self._parameters(), saved["gradients"]):
            parameter.grad = gradient
        vars(trainer._logger_connector).update({n: v for n, v in saved["logged"].items() if v})
        for name, state in saved["metrics"].items():
            if state and name in parts:
                vars(parts[name]).update(state)
        for (key, name), items in saved["lists"].items():
            if items and (key, name) in self._lists:
                setattr(self._owners[key], name, items)
        for key, result in saved["results"].items():
            if result and (
                "value" in result["state"] or result["meta"]["metric_attribute"] in parts
            ):
                trainer.fit_loop.epoch_loop._results[key] = self._rebuild(result, parts)

    def _held_lists(self) -> dict[tuple[str, str], list[Any]]:
        lists = {(key, name): vars(self._owners[key]).get(name) for key, name in self._lists}
        return {key: items for key, items in lists.items() if type(items) is list}

    def _describe(self, key: str, result: Any, limits: tuple[int, int]) -> dict[str, Any] | None:
        if self._metas.get(key, [None])[0] is not result.meta:
            self._metas[key] = result.meta, portable(_describe_meta(result.meta))
        names, held = (*_RESULT, "value") if result.is_tensor else _RESULT, vars(result)
        state = portable({name: held[name] for name in names if name in held}, limits)
        return {**meta, "state": state} if (meta := self._metas[key][1]) and state else None

    def _parameters(self) -> list[Any]:
        return list(self._module.parameters())

    def _rebuild(self, saved: dict[str, Any], parts: dict[str, Any]) -> Any:
        class Metadata(self._results._Metadata):  # type: ignore[misc,name-defined]
            def __ne__(self, logged: object) -> bool:
                """Lightning compares it with the next `log()`, which knows the process group."""
                result.meta = logged
                return False

            def __reduce__(self) -> tuple[Any, ...]:
                return object.__new__, (type(self).__base__,), vars(self)

        meta = Metadata(**saved["meta"])
        meta.sync = self._results._Sync(fn=self._trainer.strategy.reduce, **saved["sync"])
        result = self._results._ResultMetric(meta, "value" in saved["state"])
        vars(result).update({"value": parts.get(meta.metric_attribute)} | saved["state"])
        return result


def portable(value: Any, limits: tuple[int, int] = IN_A_SAVE) -> Any:
    """A copy in types that `weights_only` accepts, or None if there is none or it is large."""
    items = size = 0

    def copy(part: Any) -> Any:
        nonlocal items, size
        is_tensor = type(part) is torch.Tensor
        items, size = items + 1, size + (part.numel() * part.element_size() if is_tensor else 0)
        if items + (len(part) if type(part) is list else 0) > limits[0] or size > limits[1]:
            raise ValueError
        if is_tensor:
            return part.detach().clone()
        if type(part) in (list, tuple):
            return type(part)(map(copy, part))
        if type(part) is dict:
            return {copy(key): copy(item) for key, item in part.items()}
        if part is None or type(part) in (bool, int, float, str):
            return part
        raise ValueError

    with contextlib.suppress(ValueError):
        return copy(value)
    return None


def pack(state: dict[str, Any]) -> bytes:
    """Each rank reads only its own, so that a large world loads no slower."""
    buffer = io.BytesIO()
    torch.save(state, buffer)
    return buffer.getvalue()


def as_tensor(packed: bytes) -> Any:
    return torch.frombuffer(bytearray(packed), dtype=torch.uint8)


def unpack(tensor: Any, device: Any, weights_only: bool) -> Any:
    def place(storage: Any, where: str) -> Any:
        where = where if where == "cpu" else str(device)
        return torch.serialization.default_restore_location(storage, where)

    packed = bytearray(len(tensor))
    torch.frombuffer(packed, dtype=torch.uint8).copy_(tensor)
    return torch.load(io.BytesIO(packed), map_location=place, weights_only=weights_only)


def with_own(captured: dict[str, Any], own: dict[str, dict[Any, Any]]) -> dict[str, Any]:
    """One rank's `capture` with another's `own`, as far as that was within its limits."""
    return captured | {
        kind: {key: captured[kind].get(key) if one is None else one for key, one in parts.items()}
        for kind, parts in own.items()
    }


def _describe_meta(meta: Any) -> dict[str, Any]:
    fields = {field.name: getattr(meta, field.name) for field in dataclasses.fields(meta)}
    sync = fields.pop("_sync")
    return {
        "meta": fields | {"reduce_fx": meta.reduce_fx.__name__},
        "sync": {"_should": sync.should, "rank_zero_only": sync.rank_zero_only},
    }


def _pairs(things: list[Any], values: list[Any]) -> list[tuple[Any, Any]]:
    return list(zip(things, values, strict=True)) if len(things) == len(values) else []
