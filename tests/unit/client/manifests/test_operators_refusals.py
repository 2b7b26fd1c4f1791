"""What the API server stores, and the operator then ends as InvalidSpec."""

import pytest

from tests.e2e.cluster import merged
from tests.support import invalid_pods
from tests.support import manifest_texts as texts
from trainshed_client.manifests import checking


def problems(**parts):
    return checking.problems(merged(texts.AS_OBJECT, parts))


@pytest.mark.parametrize(
    ("labels", "scheduler", "group"),
    [
        ({"kueue.x-k8s.io/queue-name": "q"}, "default-scheduler", "kueue.x-k8s.io/pod-group-name"),
        ({}, "volcano", "scheduling.k8s.io/group-name"),
        ({}, "kai-scheduler", "pod-group-name"),
        ({}, "scheduler-plugins-scheduler", "scheduling.x-k8s.io/pod-group"),
    ],
)
def test_what_a_queue_cannot_serve_is_refused_only_under_that_queue(labels, scheduler, group):
    spec = {"podTemplate": {"spec": {"schedulerName": scheduler}}}
    assert problems(metadata={"labels": labels}, spec=spec) == []
    assert problems(metadata={"labels": {group: "mine"}}) == []
    (problem,) = problems(metadata={"labels": labels | {group: "mine"}}, spec=spec)
    assert f"remove {group}" in problem.message
    assert not problem.warning


@pytest.mark.parametrize(("spec", "words"), invalid_pods.SPECS)
def test_a_pod_that_the_api_server_would_refuse(spec, words):
    (problem,) = problems(spec=spec)
    assert words in problem.message
    assert not problem.warning


@pytest.mark.parametrize(
    ("image", "is_old"),
    [
        ("rayproject/ray-ml:2.46.0-py39-gpu", True),
        ("python:3.9-slim", True),
        ("pytorch-cpu:py3.8", True),
        ("pytorch/pytorch:1.12.1-cuda11.3-cudnn8-runtime", True),
        ("pytorch/pytorch:1.13.1-cuda11.6-cudnn8-runtime", False),
        ("rayproject/ray:2.52.0-py310", False),
        ("python:3.12", False),
        ("nvcr.io/nvidia/pytorch:25.10-py3", False),
        ("example.com/py38/happy39:1", False),
    ],
)
def test_an_image_whose_name_shows_too_old_a_python(image, is_old):
    assert [problem.warning for problem in problems(spec={"image": image})] == [True] * is_old
