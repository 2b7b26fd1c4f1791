"""The errors are in the words of torch and of NVIDIA's driver."""

import pytest

from trainshed import errors
from trainshed.agent.preparation.gpu_verdict import Finding, judge
from trainshed.protocol import gpus

NVIDIA, AMD = gpus.Grant(1, "nvidia.com/gpu"), gpus.Grant(1, "gpu.amd.com")
TWO = gpus.Grant(2, "nvidia.com/gpu")
CPU_BUILD = Finding(version="2.13.0+cpu", build="CPU", error="Torch not compiled with CUDA enabled")
FINAL, UNSUITED, BROKEN = None, gpus.EXIT_UNSUITED, gpus.EXIT_BROKEN


def driver(**fields):
    return Finding(**{"make": "NVIDIA", "cuda": 13000, "count": 1, "names": ["L4"]} | fields)


def torch(error="", build="CUDA 13.0"):
    return {"torch": Finding(version="2.13.0", build=build, error=error, count=1)}


@pytest.mark.parametrize(
    ("grant", "of_driver", "libraries", "outcome", "words"),
    [
        (NVIDIA, driver(), {"torch": CPU_BUILD}, FINAL, "built for CPUs only"),
        (NVIDIA, Finding(), {"torch": CPU_BUILD}, FINAL, "built for CPUs only"),
        (AMD, Finding(make="AMD"), torch("Found no NVIDIA driver"), FINAL, "build for ROCm"),
        (NVIDIA, driver(), torch("No HIP GPUs", "ROCm 7.1"), FINAL, "build for CUDA"),
        (NVIDIA, driver(code=34, error="stub"), {}, FINAL, "stub of libcuda"),
        (NVIDIA, Finding(), torch("Found no NVIDIA driver"), UNSUITED, "runtimeClassName"),
        (AMD, Finding(), {}, UNSUITED, "/dev/kfd"),
        (AMD, Finding(make="AMD", error="Permission denied"), {}, UNSUITED, "supplementalGroups"),
        (NVIDIA, driver(code=803, error="803"), {}, UNSUITED, "does not match"),
        (NVIDIA, driver(cuda=12040), torch("too old"), UNSUITED, "CUDA 12.4, and torch 2.13.0 is"),
        (NVIDIA, driver(cuda=12040), torch("too old"), UNSUITED, "another build or none, set"),
        (
            NVIDIA,
            driver(),
            torch("CUDA error: no kernel image is available"),
            UNSUITED,
            "node's L4",
        ),
        (NVIDIA, driver(), {"tensorflow": Finding(build="CUDA", count=0)}, UNSUITED, "finds none"),
        (TWO, driver(), torch(), UNSUITED, "time-slices"),
        (TWO, driver(names=["NVIDIA A100 MIG 1g.5gb"]), {}, UNSUITED, "MIG slices"),
        (NVIDIA, driver(code=999, error="CUDA_ERROR_UNKNOWN"), {}, BROKEN, "CUDA_ERROR_UNKNOWN"),
        (NVIDIA, driver(), torch("CUDA error: uncorrectable ECC error"), BROKEN, "ECC"),
        (NVIDIA, driver(), {"torch": Finding(error="no answer within 300 s")}, BROKEN, "no answer"),
    ],
)
def test_a_fault_is_named_and_put_down_to_the_job_or_the_node(
    grant, of_driver, libraries, outcome, words
):
    with pytest.raises((errors.PermanentError, gpus.NodeError), match=words) as raised:
        judge(grant, of_driver, libraries)
    assert getattr(raised.value, "exit_code", FINAL) == outcome


def test_a_library_that_has_run_a_kernel_outweighs_the_rest():
    assert judge(NVIDIA, driver(cuda=12040), torch()) is None
    assert judge(AMD, Finding(make="AMD"), torch(build="ROCm 7.1")) is None
    mixed = {"torch": CPU_BUILD, "jax": Finding(build="CUDA 13", count=1)}
    assert judge(NVIDIA, driver(), mixed).startswith("torch 2.13.0+cpu is built for CPUs only")


def test_other_makes_are_not_judged():
    assert "not checked" in judge(gpus.Grant(1, "habana.ai/gaudi"), Finding(), {})
