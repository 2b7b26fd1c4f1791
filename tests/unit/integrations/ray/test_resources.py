import types

import pytest

from trainshed.integrations.ray.data import node
from trainshed.protocol.job import Job

GIB = 1 << 30


@pytest.mark.parametrize(
    ("memory_per_worker", "shared_memory", "store", "heap"),
    [
        (5 * GIB, 100 * GIB, 3 * GIB, 7 * GIB),
        (50 * GIB, 10 * GIB, 8 * GIB, 92 * GIB),
        (0, 100 * GIB, 2 * GIB, None),
        (1 << 20, 100 * GIB, 80 << 20, None),
    ],
)
def test_ray_gets_what_the_pod_asked_for(memory_per_worker, shared_memory, store, heap):
    per_worker = {"threads_per_worker": 3, "gpus_per_worker": 1}
    job = Job(name="j", namespace="n", uid="u", memory_per_worker=memory_per_worker, **per_worker)
    brief = types.SimpleNamespace(job=job, local_world_size=2)
    expected = ["--num-cpus=6", "--num-gpus=0", f"--object-store-memory={store}"]
    assert node.resource_flags(brief, shared_memory) == expected + [f"--memory={heap}"] * bool(heap)
