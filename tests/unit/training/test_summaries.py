import json

import numpy as np
import pytest

from trainshed.checkpoints import mounts
from trainshed.training import storage_faults, summaries


def test_numbers_come_first_and_nested_keys_are_joined():
    metrics = {"rows": [1, 2], "tag": "x" * 999, "val": {"loss": np.float32(0.5)}, 3: np.nan}
    assert list(summaries.of_metrics(metrics).items()) == [
        ("3", "nan"),
        ("val/loss", "0.5"),
        ("tag", "x" * 61 + "..."),
        ("rows", "[1, 2]"),
    ]


def test_huge_and_circular_metrics_stay_small():
    metrics = {f"text-{n}": "t" for n in range(100)} | {"image": np.zeros((999, 999)), "loss": 1}
    metrics["self"] = metrics
    summary = summaries.of_metrics(metrics)
    assert (len(summary), next(iter(summary))) == (summaries.MAX_METRICS, "loss")


def test_a_url_loses_its_credentials_before_it_is_cut():
    url = f"s3://CANARY:{'p' * 80}@bucket/key?signature=CANARY"
    summary = summaries.of_metrics({"one": url, "many": [url]})
    assert summary == {"one": "s3://bucket/key", "many": "['s3://bucket/key']"}


def test_any_return_value_becomes_short_json():
    assert "too large" in json.loads(summaries.of_return_value("x" * 10**6))
    weights = {layer: np.broadcast_to(0.5, (1000, 1000)) for layer in range(1000)}
    assert json.loads(summaries.of_return_value(weights)) == "(a dict, too large for a status)"
    assert json.loads(summaries.of_return_value({"f": len})) == {"f": "<built-in function len>"}


MOUNTS = r"""
1 0 0:1 / / rw - overlay overlay rw
2 1 8:1 /var/lib/kubelet/pods/u/volumes/kubernetes.io~empty-dir/a /scratch rw - ext4 /dev/sda rw
3 2 0:2 /export /scratch/my\040nfs rw shared:1 - nfs4 server:/export rw
4 1 0:3 / /dev/shm rw - tmpfs shm rw
""".strip()


@pytest.mark.parametrize(
    ("path", "place"),
    [
        ("/scratchy/run", "the container's own filesystem"),
        ("/scratch/run", "an emptyDir"),
        ("/scratch/my nfs/run", None),
        ("/dev/shm/run", "a volume in memory"),
    ],
)
def test_storage_that_dies_with_its_pod_is_recognised(path, place):
    assert storage_faults.ephemeral_place(path, mounts.parse(MOUNTS)) == place
