"""Which of its pod's GPUs a worker sees."""

import functools
import os

from trainshed import context, errors
from trainshed.protocol import gpus
from trainshed.runtime import attempt_config

VARIABLE = "CUDA_VISIBLE_DEVICES"

_CUDA_ERROR_NOT_INITIALIZED = 3


def per_worker() -> int:
    config = attempt_config.current()
    return config.job.gpus_per_worker if config else 0


def are_amds() -> bool:
    make = gpus.Grant.of(os.environ).make
    return make == "AMD" if make else os.path.exists("/dev/kfd")


def own_indices() -> range:
    """This worker's GPUs, as CUDA numbers them in this process."""
    count = per_worker()
    sees_only_its_own = len(_listed(os.environ.get(VARIABLE, ""))) == count
    first = 0 if sees_only_its_own else context.get_context().get_local_rank() * count
    return range(first, first + count)


def expose(*, shared: bool) -> None:
    config = attempt_config.current()
    if not config or not config.job.gpus_per_worker or config.job.workers_per_pod == 1:
        return
    wanted = _of_pod() if shared else _own_share(_of_pod(), config)
    if wanted == os.environ.get(VARIABLE):
        return
    if _cuda_has_started():
        raise errors.PermanentError(
            "BackendInvalid",
            f"started CUDA before its backend could set {VARIABLE}: use no GPU before the "
            "training function, or set scalingConfig.workersPerPod to 1",
        )
    if wanted is None:
        del os.environ[VARIABLE]
    else:
        os.environ[VARIABLE] = wanted


@functools.cache
def _of_pod() -> str | None:
    """The variable as it was before we changed it."""
    return os.environ.get(VARIABLE)


def _own_share(of_pod: str | None, config: attempt_config.AttemptConfig) -> str:
    if of_pod in ("", "-1"):  # the user hides every GPU
        return of_pod
    count = config.job.gpus_per_worker
    needed = count * config.local_world_size
    visible = [str(index) for index in range(needed)] if of_pod is None else _listed(of_pod)
    if len(visible) < needed:
        raise errors.PermanentError(
            "BackendInvalid",
            f"cannot have GPUs of its own: the pod's workers need {needed}, and {VARIABLE} is "
            f"{of_pod!r}",
        )
    first = context.get_context().get_local_rank() * count
    return ",".join(visible[first : first + count])


def _listed(value: str) -> list[str]:
    return [device.strip() for device in value.split(",") if device.strip()]


def _cuda_has_started() -> bool:
    """The driver reads the variable once. Asking it this way neither loads nor starts it."""
    import ctypes  # some minimal builds lack it, and those use no GPU

    try:
        driver = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    except OSError:
        return False
    result: int = driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int()))
    return result != _CUDA_ERROR_NOT_INITIALIZED
