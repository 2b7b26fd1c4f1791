"""From what a pod has found out about its GPUs to whose fault it is if they do not work. Pure."""

import dataclasses
import re
from collections.abc import Mapping, Sequence

from trainshed import errors
from trainshed.protocol import gpus

_PLATFORMS = {"NVIDIA": "CUDA", "AMD": "ROCm"}
_STUB_LIBRARY = 34
# The library, which an image may bring along, is too old or too new for the kernel's module.
_MISMATCHES = (35, 803, 804)
_SICK = re.compile("ECC|out of memory|busy or unavailable|launch failure|unknown error|no answer")
_NO_KERNELS = re.compile("no kernel image|invalid device function")
# A script may install its own build, or start another Python than the one that was tried.
_UNLESS_UNUSED = f"If the program uses another build or none, set {gpus.CHECK_VARIABLE} to 0 in env"
_NO_DRIVER = {
    "NVIDIA": "the container has no NVIDIA driver (libcuda.so.1): the pod may need a"
    " runtimeClassName, or the image /usr/local/nvidia/lib64 in LD_LIBRARY_PATH",
    "AMD": "the container has no AMD device (/dev/kfd)",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Finding:
    """What `gpu_probe` says of the driver or of one library."""

    error: str = ""
    count: int | None = None  # the GPUs that it sees
    # Of the driver.
    make: str | None = None
    cuda: int = 0  # the newest that it supports: 12040 is 12.4
    code: int = 0
    names: Sequence[str] = ()
    libraries: Sequence[str] = ()  # those that are installed
    # Of a library.
    version: str = ""
    build: str = ""  # CPU, or CUDA or ROCm and perhaps its version


def judge(grant: gpus.Grant, driver: Finding, libraries: Mapping[str, Finding]) -> str | None:
    """A warning, if any. Raises `PermanentError` for the job's fault, `NodeError` for the node's.

    A library that has run a kernel outweighs all else. Nobody knows which one a program uses, so
    one is enough.
    """
    make = grant.make or driver.make
    if not make:
        return "the GPUs were not checked, since the pod has neither NVIDIA's driver nor AMD's"
    fit = {name: found for name, found in libraries.items() if _is_for(found, make)}
    working = {name: f for name, f in libraries.items() if f.count and not f.error}
    if libraries and not (fit or working):
        builds = " and ".join(_describe(*each) for each in libraries.items())
        raise _final(
            f"has {make} GPUs, but {builds}: use an image with a build for {_PLATFORMS[make]}."
            f" {_UNLESS_UNUSED}"
        )
    if not working:
        _judge_driver(make, driver)
        for name, found in fit.items():
            _judge_library(name, found, driver)
    _judge_count(grant, max((f.count or 0 for f in working.values()), default=driver.count), driver)
    idle = [each for each in libraries.items() if working and each[0] not in working]
    return "; ".join(f"{_describe(*each)}, and cannot use the GPUs" for each in idle) or None


def _judge_driver(make: str, driver: Finding) -> None:
    if driver.code == _STUB_LIBRARY:
        raise _final("has the CUDA toolkit's stub of libcuda.so.1: take it off LD_LIBRARY_PATH")
    if driver.code in _MISMATCHES:
        raise _unsuited(f"libcuda.so.1 does not match the node's driver: {driver.error}")
    if make == "AMD" and "Permission denied" in driver.error:
        raise _unsuited(
            "its user may not open /dev/kfd: add that file's group to supplementalGroups"
        )
    if driver.error:
        raise gpus.NodeError(gpus.EXIT_BROKEN, f"the driver fails: {driver.error}")
    if driver.make != make:
        raise _unsuited(_NO_DRIVER[make])


def _judge_library(name: str, found: Finding, driver: Finding) -> None:
    major = re.match(r"CUDA (\d+)", found.build)
    if major and int(major[1]) > driver.cuda // 1000:
        raise _unsuited(
            f"the node's driver supports CUDA {driver.cuda // 1000}.{driver.cuda % 1000 // 10}, and"
            f" {_describe(name, found)}: use an image for that CUDA, or newer drivers."
            f" {_UNLESS_UNUSED}"
        )
    if _NO_KERNELS.search(found.error):
        model = driver.names[0] if driver.names else "GPU"
        raise _unsuited(
            f"{_describe(name, found)}, with no kernels for the node's {model}: use another build,"
            f" or set acceleratorType. {_UNLESS_UNUSED}"
        )
    if found.error or found.count == 0:
        code = gpus.EXIT_BROKEN if _SICK.search(found.error) else gpus.EXIT_UNSUITED
        raise gpus.NodeError(
            code, f"{name} {found.version} fails: {found.error or 'it finds none'}"
        )


def _judge_count(grant: gpus.Grant, seen: int | None, driver: Finding) -> None:
    if seen is None or seen >= grant.number:
        return
    short = f"was given {grant.number} GPUs, and sees {seen}"
    remedy = "ask for one for each worker, and leave workersPerPod at 1"
    if any("MIG" in name for name in driver.names):
        raise _unsuited(f"it {short}, since they are MIG slices: {remedy}")
    raise _unsuited(
        f"it {short}: one has failed or is hidden by CUDA_VISIBLE_DEVICES, or the node time-slices"
        f" them. In that case, {remedy}"
    )


def _is_for(found: Finding, make: str) -> bool:
    return not found.build or found.build.startswith(_PLATFORMS[make])


def _describe(name: str, found: Finding) -> str:
    build = {"CPU": "CPUs only", "": "GPUs"}.get(found.build, found.build)
    return f"{name} {found.version} is built for {build}"


def _final(summary: str) -> errors.PermanentError:
    return errors.PermanentError(gpus.UNSUPPORTED, summary)


def _unsuited(why: str) -> gpus.NodeError:
    return gpus.NodeError(gpus.EXIT_UNSUITED, why)
