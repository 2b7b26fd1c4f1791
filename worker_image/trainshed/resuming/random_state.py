"""This process's global generators, in types that `torch.load(weights_only=True)` accepts."""

import random
import sys
from typing import Any

_ACCELERATORS = ("cuda", "xpu", "npu")


def capture() -> dict[str, Any]:
    """It starts no accelerator, and reads only the current device's generator."""
    torch = sys.modules["torch"]
    state = {"python": random.getstate(), "torch": torch.get_rng_state()}
    if numpy := sys.modules.get("numpy"):
        state["numpy"] = _plain(numpy.random.get_state(legacy=False))
    for name in _ACCELERATORS:
        if (device := getattr(torch, name, None)) and device.is_initialized():
            state[name] = device.get_rng_state()
    return state


def restore(state: dict[str, Any]) -> None:
    torch = sys.modules["torch"]
    version, words, gauss = state["python"]
    random.setstate((version, tuple(words), gauss))
    torch.set_rng_state(state["torch"].cpu())
    if "numpy" in state and (numpy := sys.modules.get("numpy")):
        numpy.random.set_state(state["numpy"])
    for name in _ACCELERATORS:
        if name in state and (device := getattr(torch, name, None)) and device.is_available():
            device.set_rng_state(state[name].cpu())


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return value.tolist() if hasattr(value, "tolist") else value
