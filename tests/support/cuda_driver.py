"""A libcuda.so.1 with the calls that count and name devices, as NVIDIA's answers them."""

import subprocess

NO_DEVICE = 100

_SOURCE = """
#include <string.h>
static int started;
int cuDriverGetVersion(int *version) { *version = VERSION; return 0; }
int cuInit(unsigned flags) { started = !ERROR; return ERROR; }
int cuDeviceGetCount(int *count) { *count = COUNT; return started ? 0 : 3; }
int cuDeviceGet(int *device, int index) { *device = index; return index < COUNT ? 0 : 101; }
int cuDeviceGetName(char *name, int size, int device) { strncpy(name, NAME, size); return 0; }
int cuGetErrorName(int error, const char **name) {
    *name = error == 100 ? "CUDA_ERROR_NO_DEVICE" : 0;
    return !*name;
}
"""


def build(directory, *, count=1, name="NVIDIA L4", version=13000, error=0):
    """Returns the directory, for LD_LIBRARY_PATH."""
    directory.mkdir(exist_ok=True)
    values = {"COUNT": count, "NAME": f'"{name}"', "VERSION": version, "ERROR": error}
    flags = ["-shared", "-fPIC", *(f"-D{key}={value}" for key, value in values.items())]
    command = ["cc", *flags, "-xc", "-", "-o", directory / "libcuda.so.1"]
    subprocess.run(command, input=_SOURCE, text=True, check=True)
    return str(directory)
