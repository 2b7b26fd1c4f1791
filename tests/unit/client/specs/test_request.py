"""From the options of `submit` and `scale` to a spec."""

import pytest

from trainshed_client.manifests import pods
from trainshed_client.specs import lint, request
from trainshed_client.specs.request import OptionError, Request, Size
from trainshed_operator.api.runtime import Runtime

FIXED, ELASTIC = {"numWorkers": 4}, {"minWorkers": 2, "maxWorkers": 8}


@pytest.mark.parametrize(
    ("present", "size", "expected"),
    [
        (FIXED, Size(), FIXED),
        (FIXED, Size(workers="6"), {"numWorkers": 6}),
        (FIXED, Size(workers="0:3"), {"minWorkers": 0, "maxWorkers": 3}),
        (FIXED, Size(most=9), {"minWorkers": 4, "maxWorkers": 9}),
        ({}, Size(most=9), {"minWorkers": 1, "maxWorkers": 9}),
        (ELASTIC, Size(least=3), {"minWorkers": 3, "maxWorkers": 8}),
        (ELASTIC, Size(workers="6"), {"minWorkers": 6, "maxWorkers": 6}),
    ],
)
def test_sizes(present, size, expected):
    assert request.merged(present, size.changes(present)) == expected


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("torchrun --nproc-per-node 2 src/Train_GPT.py --eval x.py", "train-gpt"),
        ("python -m lab.train", "lab-train"),
        ("/usr/bin/accelerate launch", "accelerate"),
        ("python 訓練.py", "job"),
    ],
)
def test_a_job_is_named_after_its_script(command, name):
    assert Request(command=command.split()).manifest({})["metadata"] == {"name": name}


def test_options_win_over_a_manifest_and_leave_the_rest():
    spec = {
        "trainLoopPerWorker": "train:main",
        "trainLoopConfig": {"lr": 1, "seed": 1, "depth": 3},
        "env": [{"name": "A", "value": "old"}, {"name": "B", "value": "$(A)"}],
        "runConfig": {"failureConfig": {"maxFailures": 3, "hangTimeoutS": 9}},
    }
    request = Request(config='{"lr": 2, "seed": null}', env=["C=", "A=$(B)$x"], max_failures=0)
    assert request.manifest({}, {"metadata": {"name": "a"}, "spec": spec})["spec"] == {
        "trainLoopPerWorker": "train:main",
        "trainLoopConfig": {"lr": 2, "seed": None, "depth": 3},
        "env": [
            {"name": "A", "value": "$$(B)$x"},
            {"name": "B", "value": "$(A)"},
            {"name": "C", "value": ""},
        ],
        "runConfig": {"failureConfig": {"maxFailures": 0, "hangTimeoutS": 9}},
    }


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"command": ()}, "say what to run"),
        ({"command": ["job.yaml"]}, "submit -f job.yaml"),
        ({"function": "a:b"}, "not both"),
        ({"size": Size(workers="2", most=3)}, "not both"),
        ({"size": Size(workers="four")}, "a number or MIN:MAX"),
        ({"env": ["UNSET"]}, "not set here"),
        ({"secrets": ["TOKEN=hunter2"]}, "^write --secret as VARIABLE=SECRET:KEY$"),
        ({"config": "{lr: 1}"}, "not JSON"),
        ({"config": "[1]"}, "a JSON object"),
        ({"command": ["echo", "\udcff"]}, "not UTF-8"),
    ],
)
def test_mistakes_are_named(fields, cause):
    with pytest.raises(OptionError, match=cause):
        Request(**{"command": ["true"]} | fields).manifest({})


def test_a_bare_script_gets_its_interpreter():
    scripts = ("a.py", "./a.sh", "/opt/a.sh")
    commands = [Request(command=[script]).manifest({})["spec"]["command"] for script in scripts]
    assert commands == [["python", "a.py"], ["bash", "./a.sh"], ["/opt/a.sh"]]


@pytest.mark.parametrize(
    ("fields", "of_runtime", "cpu"),
    [
        ({}, {}, "1"),
        ({"cpu": "3"}, {"cpu": "8"}, "3"),
        ({"gpu": True}, {}, "2"),
        ({}, {"cpu": "8"}, "8"),
        ({"gpu": True}, {"cpu": "8"}, "8"),
    ],
)
def test_asking_for_memory_keeps_the_default_cpu(fields, of_runtime, cpu):
    spec = Request(command=["true"], memory="1Gi", **fields).manifest({})["spec"]
    trainer = {"name": "trainer", "resources": {"requests": of_runtime}}
    shared = {"default": True, "podTemplate": {"spec": {"containers": [trainer]}}}
    body = {"kind": "TrainRuntime", "metadata": {"name": "team"}, "spec": shared}
    assert pods.requests(spec, Runtime.parse(body, "job", by_default=True))["cpu"] == cpu


def test_a_script_that_was_not_packed_is_mentioned():
    files = {"src/train.py": ""}
    assert not lint.missing_script({"command": ["python", "./src/train.py"]}, files)
    assert not lint.missing_script({"command": ["python", "/opt/train.py"]}, files)
    assert "'train.py'" in lint.missing_script({"command": ["python", "train.py"]}, files)[0]


def test_a_variable_wins_also_over_a_manifest_that_lists_it_twice():
    spec = {"command": ["true"], "env": [{"name": "A", "value": old} for old in "12"]}
    env = Request(env=["A=new"]).manifest({}, {"metadata": {}, "spec": spec})["spec"]["env"]
    assert {variable["value"] for variable in env} == {"new"}
