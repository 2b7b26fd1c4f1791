"""What one failure says against the node on which it began."""

import enum
import re

from trainshed_operator.controller.core.reasons import Reason
from trainshed_operator.controller.failures.root_cause import Cause


class Evidence(enum.IntEnum):
    NONE = 0  # the program's own error, a kill from outside, or a rank that only waited
    UNEXPLAINED = 1  # a crash or a stall, which a bug causes more often than a machine
    HARDWARE = 2  # it tells of a device, a link or a disk, which the program may have misused
    PROOF = 3  # the driver says that the device is broken


_DEVICE_FAULT = re.compile(
    r"""
      (CUDA|HIP)\ (driver\ )?(error|failure)\b[^\n]{0,40}uncorrectable\ (ECC|NVLink)\ error
    | (cudaError|CUDA_ERROR_|hipError)( (ECC|Nvlink)_?Uncorrectable | ECCNotCorrectable )
    | fallen\ off\ the\ bus | GPU\ is\ lost | GpuIsLost | GPU\ requires\ reset
    # The other numbers are also given for a program's bad addresses and instructions.
    | \bXid\b\ ?(\([^)\n]*\))?:?\ (48|62|63|64|74|79|92|94|95|119|120|140)\b
    """,
    re.VERBOSE | re.IGNORECASE,
)
_HARDWARE = re.compile(
    r"""
      \b(?-i:ECC|Xid|XID|NVLink|NVML|SIGILL)\b
    | \b(CUDA|HIP|cuDNN|NCCL)\ (driver\ )?(error|failure|unknown\ error|initialization)
    | CUBLAS_STATUS_ | CUDNN_STATUS_ | nccl(System|UnhandledCuda)Error | \bibv_\w+\ failed
    | No\ CUDA\ GPUs\ are\ available | GPU\ Hang | Input/output\ error
    """,
    re.VERBOSE | re.IGNORECASE,
)
_MISUSE = re.compile(
    "out of memory|ALLOC_FAILED|device-side assert|invalid (device ordinal|argument|usage|conf)"
    "|No such file or directory|_STATUS_(NOT_SUPPORTED|BAD_PARAM|INVALID_VALUE)"
    "|stream is capturing",
    re.IGNORECASE,
)
# A traceback also quotes source, and output holds whatever the program has printed.
_ERROR_LINE = re.compile(r"^(?:\[rank\d+\]: ?)?(?:[\w.]*(?:Error|Exception)\b|NVRM:).*", re.M)


def weigh(cause: Cause) -> Evidence:
    if not cause.node or cause.is_secondary or cause.reason == Reason.SIDECAR_FAILED:
        return Evidence.NONE
    if cause.blames_node:
        return Evidence.PROOF
    if cause.reason == Reason.HANG:
        return Evidence.UNEXPLAINED
    if re.search("SIG(KILL|TERM|INT)", cause.error):
        return Evidence.NONE
    said = "\n".join([cause.error, *_ERROR_LINE.findall(cause.detail)])
    if _DEVICE_FAULT.search(said):
        return Evidence.PROOF
    if _MISUSE.search(said):
        return Evidence.NONE
    if _HARDWARE.search(said):
        return Evidence.HARDWARE
    is_unexplained = cause.reason in ("Signal", "StartError", Reason.AGENT_EXITED)
    return Evidence.UNEXPLAINED if is_unexplained else Evidence.NONE
