"""`python -m gpu_probe SUBJECT COUNT FILE`: tries so many GPUs, and writes what it finds as JSON.

It is a process of its own, so that it holds no GPU afterwards. The subject is `driver` or a
library. Nothing is written for a library that cannot be imported. Further GPUs, which a privileged
pod sees, are other pods'.
"""

import ctypes
import importlib
import importlib.util
import json
import os
import pkgutil
import re
import sys
from typing import Any

LIBRARIES = ("torch", "jax", "tensorflow")
_AMD_DEVICE = "/dev/kfd"

Facts = dict[str, Any]


def _driver(facts: Facts) -> None:
    facts["libraries"] = [name for name in LIBRARIES if importlib.util.find_spec(name)]
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        if os.path.exists(_AMD_DEVICE):  # the rest of AMD's driver comes with the libraries
            facts["make"] = "AMD"
            os.close(os.open(_AMD_DEVICE, os.O_RDWR))
        return

    def call(function: str, *arguments: Any) -> None:
        if code := getattr(cuda, function)(*arguments):
            name = ctypes.c_char_p()
            cuda.cuGetErrorName(code, ctypes.byref(name))
            facts["code"] = code
            raise RuntimeError(f"{function} returned {(name.value or b'error').decode()} ({code})")

    def number(function: str, *arguments: Any) -> int:
        value = ctypes.c_int()
        call(function, ctypes.byref(value), *arguments)
        return value.value

    facts["make"] = "NVIDIA"
    facts["cuda"] = number("cuDriverGetVersion")
    call("cuInit", 0)
    facts["names"] = []
    for index in range(number("cuDeviceGetCount")):
        name = ctypes.create_string_buffer(256)
        call("cuDeviceGetName", name, len(name), number("cuDeviceGet", index))
        facts["names"].append(name.value.decode(errors="replace"))
    facts["count"] = len(facts["names"])


def _build(cuda: object, rocm: object) -> str:
    """Each is a version, true, or false."""
    for name, version in (("ROCm", rocm), ("CUDA", cuda)):
        if version:
            return name if version is True else f"{name} {version}"
    return "CPU"


def _torch(torch: Any, most: int, facts: Facts) -> None:
    facts["build"] = _build(torch.version.cuda, getattr(torch.version, "hip", None))
    torch.cuda.init()
    facts["count"] = torch._C._cuda_getDeviceCount()  # the public one asks NVML, which MIG misleads
    for index in range(min(facts["count"], most)):
        torch.ones(1, device=f"cuda:{index}").add(1).item()  # only a kernel shows that it fits


def _jax(jax: Any, most: int, facts: Facts) -> None:
    spec = importlib.util.find_spec("jax_plugins")
    places = list(spec.submodule_search_locations or ()) if spec else []
    plugins = " ".join(module.name for module in pkgutil.iter_modules(places))
    cuda = min(re.findall(r"cuda(\d+)", plugins), default=None)
    facts["build"] = _build(cuda, "rocm" in plugins)
    devices = jax.devices("gpu")
    facts["count"] = len(devices)
    for device in devices[:most]:
        (jax.device_put(1, device) + 1).block_until_ready()


def _tensorflow(tensorflow: Any, _: int, facts: Facts) -> None:
    info = tensorflow.sysconfig.get_build_info()
    cuda = info.get("is_cuda_build") and info.get("cuda_version", True)
    facts["build"] = _build(cuda, info.get("is_rocm_build"))
    facts["count"] = len(tensorflow.config.list_physical_devices("GPU"))


def _xgboost(xgboost: Any, _: int, facts: Facts) -> None:
    info = xgboost.build_info()
    version = ".".join(map(str, info.get("CUDA_VERSION", ()))) or True
    facts["build"] = _build(info.get("USE_CUDA") and version, None)


TRIALS = {"torch": _torch, "jax": _jax, "tensorflow": _tensorflow, "xgboost": _xgboost}


def main(subject: str, count: str, file: str) -> None:
    facts: Facts = {}
    try:
        if subject == "driver":
            _driver(facts)
        else:
            library = importlib.import_module(subject)
            facts["version"] = str(library.__version__)
            _write(file, facts | {"error": "it crashed"})
            TRIALS[subject](library, int(count), facts)
    except Exception as error:
        if not facts:
            return  # the program will say so, if it needs the library
        facts["error"] = str(error).strip().partition("\n")[0][:300] or type(error).__name__
    _write(file, facts)


def _write(file: str, facts: Facts) -> None:
    with open(file, "w") as output:
        json.dump(facts, output)


if __name__ == "__main__":
    main(*sys.argv[1:])
