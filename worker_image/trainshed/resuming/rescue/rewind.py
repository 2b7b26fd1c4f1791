"""What a rank changes between a mark and its next optimizer step: undone, or else detected."""

import ctypes
import zlib
from collections.abc import Iterable
from typing import Any

import torch

_SHORT_LIST = 64  # a longer one is a log, which only grows
_LARGEST_DICT = 256
_SMALL_BUFFER_BYTES = 64 << 10
MOST_BUFFER_BYTES = 16 << 20


class Attributes:
    """Of some objects or dictionaries, with the items of their lists and dictionaries."""

    def __init__(self, holders: Iterable[object]) -> None:
        self._dicts: list[tuple[dict[Any, Any], dict[Any, Any]]] = []
        self._lists: list[tuple[list[Any], int, list[Any]]] = []
        for holder in holders:
            own = holder if isinstance(holder, dict) else vars(holder)
            self._dicts.append((own, own.copy()))
            for value in own.values():
                if type(value) is list:
                    kept = len(value) if len(value) > _SHORT_LIST else 0
                    self._lists.append((value, kept, value[kept:]))
                elif type(value) is dict and len(value) <= _LARGEST_DICT:
                    self._dicts.append((value, value.copy()))

    def restore(self) -> None:
        for live, copy in self._dicts:
            for name in live.keys() - copy.keys():
                del live[name]
            live.update(copy)
        for items, kept, rest in self._lists:
            items[kept:] = rest


class Weights:
    """Shows whether any has changed. A write through `.data` moves no version, hence the values."""

    def __init__(self, model: torch.nn.Module, device: torch.device) -> None:
        self._all = list(model.parameters())
        plain = [one for one in self._all if type(one) is torch.nn.Parameter and one.numel()]
        self._sample = [one for one in plain if one.device == device and _is_float(one)]
        self._addresses: list[int] = []
        self._views: list[torch.Tensor] = []

    def fingerprint(self) -> tuple[object, torch.Tensor]:
        addresses = [one.data_ptr() for one in self._sample]
        if addresses != self._addresses:
            self._addresses = addresses
            self._views = [one.detach()[(-1,) * one.dim()].view(1) for one in self._sample]
        versions = [one._version if one.requires_grad else ~one._version for one in self._all]
        return (addresses, versions), torch.cat(self._views or [torch.zeros(1)])

    def are_as(self, fingerprint: tuple[object, torch.Tensor]) -> bool:
        counts, values = self.fingerprint()
        return counts == fingerprint[0] and _checksum(values) == _checksum(fingerprint[1])

    def are_finite(self, optimizers: Iterable[Any]) -> bool:
        """On the CPU: a GPU that waits in a collective may be unable to load a new kernel."""
        states = (state for one in optimizers for state in one.state.values())
        tensors = [one for state in states if isinstance(state, dict) for one in state.values()]
        tensors += [one for one in self._all if one.requires_grad]
        return all(
            torch.stack(torch.aminmax(one.detach().cpu())).isfinite().all()
            for one in tensors
            if torch.is_tensor(one) and _is_float(one) and one.numel()
        )


class Buffers:
    """A forward pass changes them, and a checkpoint has rank 0's.

    Large ones are mostly masks, and are left out if the first forward pass has not changed them.
    """

    def __init__(self, model: torch.nn.Module) -> None:
        self._places = [
            (part._buffers, name)
            for part in model.modules()
            for name, one in part._buffers.items()
            if one is not None and one.layout is torch.strided
            if name not in part._non_persistent_buffers_set
        ]
        self._constant = {
            number: _checksum(holder[name])
            for number, (holder, name) in enumerate(self._places)
            if holder[name].nbytes > _SMALL_BUFFER_BYTES
        }
        self._groups: list[list[tuple[Any, str]]] = []

    def learn(self) -> int:
        """After the first forward pass. Returns the bytes that each `capture` takes."""
        self._constant = {n: known for n, known in self._constant.items() if self._is_same(n)}
        groups: dict[object, list[tuple[Any, str]]] = {}
        for number, (holder, name) in enumerate(self._places):
            if number not in self._constant:
                kind = holder[name].dtype, holder[name].device
                groups.setdefault(kind, []).append((holder, name))
        self._groups = list(groups.values())
        return sum(one.nbytes for group in self._tensors() for one in group)

    def capture(self) -> list[torch.Tensor]:
        return [torch._utils._flatten_dense_tensors(group) for group in self._tensors()]

    def restore(self, captured: list[torch.Tensor]) -> bool:
        """Whether all are now as they were."""
        for group, flat in zip(self._tensors(), captured, strict=True):
            for buffer, part in zip(group, flat.split([one.numel() for one in group]), strict=True):
                buffer.copy_(part.view(buffer.shape))
        return all(map(self._is_same, self._constant))

    def are_as(self, captured: list[torch.Tensor]) -> bool:
        return list(map(_checksum, self.capture())) == list(map(_checksum, captured))

    def _tensors(self) -> list[list[torch.Tensor]]:
        return [[holder[name].detach() for holder, name in group] for group in self._groups]

    def _is_same(self, number: int) -> bool:
        holder, name = self._places[number]
        return _checksum(holder[name]) == self._constant[number]


def _is_float(tensor: torch.Tensor) -> bool:
    """torch computes next to nothing with those of one byte."""
    return bool(tensor.is_floating_point() and tensor.element_size() > 1)


def _checksum(tensor: torch.Tensor) -> int:
    host = tensor.detach().cpu().contiguous()
    return zlib.crc32((ctypes.c_char * host.nbytes).from_address(host.data_ptr()))
