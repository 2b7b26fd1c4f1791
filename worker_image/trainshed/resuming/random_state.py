"""This process's global generators, in types that `torch.load(weights_only=True)` accepts."""

import ctypes
import random
import sys
from typing import Any

_TWISTER_BYTES = 625 * 4  # its words and its position
_ACCELERATORS = ("cuda", "xpu", "npu")

_last: tuple[object, dict[str, Any]] = None, {}
_numpys: dict[bytes, dict[str, Any]] = {}  # the latest state, by its generator's memory


def capture() -> dict[str, Any]:
    """It starts no accelerator, and reads only the current device's generator.

    While nothing is drawn it returns the same object, which must not be changed.
    """
    global _last
    torch, numpy = sys.modules["torch"], sys.modules.get("numpy")
    tensors = {"torch": torch.default_generator.get_state()}
    for name in _ACCELERATORS:
        if (device := vars(torch).get(name)) and device.is_initialized():
            tensors[name] = device.get_rng_state()
    own, numpys = random.getstate(), numpy and _of_numpy(numpy.random)
    key = own, [as_bytes(one) for one in tensors.values()], numpys
    if key != (last := _last)[0]:
        last = _last = key, {"python": own, **tensors, **({"numpy": numpys} if numpys else {})}
    return last[1]


def as_bytes(state: Any) -> bytes:
    """Of one of torch's generators."""
    return ctypes.string_at(state.data_ptr(), state.numel())


def restore(state: dict[str, Any]) -> None:
    torch = sys.modules["torch"]
    _numpys.clear()
    version, words, gauss = state["python"]
    random.setstate((version, tuple(words), gauss))
    torch.set_rng_state(state["torch"].cpu())
    if "numpy" in state and (numpy := sys.modules.get("numpy")):
        numpy.random.set_state(state["numpy"])
    for name in _ACCELERATORS:
        if name in state and (device := getattr(torch, name, None)) and device.is_available():
            device.set_rng_state(state[name].cpu())


def _of_numpy(module: Any) -> dict[str, Any]:
    """`get_state` takes a tenth of a millisecond, so it is asked only after a draw."""
    bits, memory = module.mtrand._rand._bit_generator, b""
    if type(bits) is module.MT19937:
        memory = ctypes.string_at(bits.ctypes.state_address, _TWISTER_BYTES)
    known = _numpys.get(memory)
    if not (memory and known) or known["has_gauss"]:  # which a draw takes without a trace there
        _numpys.clear()
        known = _numpys[memory] = _plain(module.get_state(legacy=False))
    return known


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return value.tolist() if hasattr(value, "tolist") else value
