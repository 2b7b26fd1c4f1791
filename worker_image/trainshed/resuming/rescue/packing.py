"""A rank's own state as bytes, cheaply enough for every step, and with no wait for the GPU."""

import ctypes
import io
import pickle
from typing import Any

import torch


class Package(pickle.Pickler):
    """A device's tensors are copied in the order of its stream, which `finish` must follow."""

    def __init__(self, value: object) -> None:
        self._data = io.BytesIO()
        self._tensors: list[tuple[torch.Tensor, bool]] = []
        super().__init__(self._data, pickle.HIGHEST_PROTOCOL)
        self.fast = True  # equal values then give equal bytes
        self.dump(value)

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return NotImplemented
        copy = value.detach().contiguous()
        self._tensors.append((copy if value.is_cpu else _to_host(copy), not value.is_cpu))
        return _Slot, (len(self._tensors) - 1,)

    def finish(self) -> bytes:
        raw = [
            (str(one.dtype), (*one.shape,), ctypes.string_at(one.data_ptr(), one.nbytes), moved)
            for one, moved in self._tensors
        ]
        return pickle.dumps((self._data.getvalue(), raw))


def unpack(packed: bytes, device: torch.device) -> Any:
    data, raw = pickle.loads(packed)
    tensors = []
    for kind, shape, content, was_on_device in raw:
        tensor = torch.empty(shape, dtype=getattr(torch, kind.removeprefix("torch.")), device="cpu")
        ctypes.memmove(tensor.data_ptr(), content, len(content))
        tensors.append(tensor.to(device) if was_on_device else tensor)

    class Unpacker(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            is_slot = (module, name) == (__name__, _Slot.__name__)
            return tensors.__getitem__ if is_slot else super().find_class(module, name)

    return Unpacker(io.BytesIO(data)).load()


class _Slot:
    """Stands for a tensor. torch's own pickles of them take a hundred times longer."""


def _to_host(tensor: torch.Tensor) -> torch.Tensor:
    host = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=True)
    return host.copy_(tensor, non_blocking=True)
