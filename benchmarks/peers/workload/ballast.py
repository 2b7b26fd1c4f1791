"""$BALLAST_MIB of frozen weights, which make every checkpoint large and leave the steps cheap."""

import os

import torch

MIB = int(os.environ.get("BALLAST_MIB", 0))

_PART_MIB = 16
_FINITE = ~(1 << 30)  # a float without its exponent's highest bit is below 2


def add_to(model):
    """Random bits, which do not compress. It draws on no generator but its own."""
    if not MIB:
        return
    generator = torch.Generator().manual_seed(0)

    def words(count):
        bits = torch.randint(-(2**31), 2**31, (count,), dtype=torch.int32, generator=generator)
        return bits & _FINITE

    block = words(_PART_MIB * 2**18)
    sizes = [min(_PART_MIB, MIB - done) * 2**18 for done in range(0, MIB, _PART_MIB)]
    parts = [(block[:size] ^ words(1)).view(torch.float32) for size in sizes]
    model.ballast = torch.nn.Module()
    for number, part in enumerate(parts):
        model.ballast.register_parameter(f"part{number}", torch.nn.Parameter(part, False))
