"""What we read and accept offline, held to the real kubectl, API server and operator."""

import json
import random
import subprocess

import pytest

from tests.e2e.cluster import JOBS, merged
from tests.support import manifest_texts as texts
from trainshed_client import manifests
from trainshed_client.errors import ManifestError
from trainshed_client.manifests import checking, schema

ACCEPTED = texts.SAME_JOB | texts.OTHER_VALUES


def by_kubectl(path):
    """The TrainJobs that the API server would store, or None."""
    command = ["kubectl", "create", "--dry-run=server", "-o", "json", "-f", path]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        return None
    found, rest = [], done.stdout
    while rest.strip():
        value, end = json.JSONDecoder().raw_decode(rest.strip())
        found += value.get("items", [value])
        rest = rest.strip()[end:]
    return [each for each in found if each["kind"] == "TrainJob"]


def essence(jobs):
    """As text, so that true is not 1. A float too large for an int64 is printed as a whole."""
    kept = [(job["metadata"]["name"], job["metadata"].get("labels"), job["spec"]) for job in jobs]

    def whole(text):
        return int(text) if -(2**63) <= int(text) < 2**63 else float(text)

    return json.dumps(json.loads(json.dumps(kept), parse_int=whole), sort_keys=True, indent=1)


@pytest.mark.parametrize("name", ACCEPTED)
def test_both_read_the_same_values(api, tmp_path, name):
    (path := tmp_path / "job.yaml").write_bytes(texts.encoded(ACCEPTED[name]))
    theirs = by_kubectl(path)
    assert theirs
    assert essence(manifests.load(str(path))) == essence(theirs)


@pytest.mark.parametrize("name", texts.REFUSED)
def test_both_refuse(api, tmp_path, name):
    (path := tmp_path / "job.yaml").write_bytes(texts.encoded(texts.REFUSED[name][0]))
    assert by_kubectl(path) is None
    with pytest.raises(ManifestError):
        manifests.load(str(path))


def test_random_scalars_and_what_we_write_are_read_alike(api, tmp_path):
    chance = random.Random(1)

    def draw(alphabet, count):
        return ["".join(chance.choices(alphabet, k=chance.randint(1, 7))) for _ in range(count)]

    numeric = [text for text in draw("0011789+-._eExbo", 4000) if text not in ("-", "---", "...")]
    path = tmp_path / "job.yaml"
    path.write_text(texts.with_config("values:", *(f"- {text}" for text in numeric)))
    assert essence(manifests.load(str(path))) == essence(by_kubectl(path))

    pieces = [*"\n\n\r\t  a#:'\"\\\x85\u2028\ufeff\x1b\xa0\N{ROCKET}", "---", "...", "\r\n"]
    words = [*numeric, *texts.SCALARS, *draw(pieces, 3000), ""]
    config = {"values": words, "keys": dict.fromkeys(words, 1)}
    job = merged(texts.AS_OBJECT, {"spec": {"trainLoopConfig": config}})
    path.write_text(manifests.dump(job))
    assert essence(by_kubectl(path)) == essence([job]) == essence(manifests.load(str(path)))


TEXTS = ["a:b", "a:b", "a.py:b", "", "..", "/runs", "pvc://c/d", "pvc://C", "torchft", "torch", "a"]


def random_value(chance, part):
    """Mostly of the right type, so that the rules get their turn."""
    if chance.random() < 0.02:
        return chance.choice([None, None, "4", 1.5, -2, True, [], {}, {"x": 1}, 10**6])
    if "enum" in part:
        return chance.choice(part["enum"])
    if "properties" in part:
        share = min(0.6, 2.5 / len(part["properties"]))
        chosen = [name for name in part["properties"] if chance.random() < share]
        return {name: random_value(chance, part["properties"][name]) for name in chosen}
    if inner := part.get("items") or part.get("additionalProperties"):
        values = [random_value(chance, inner) for _ in range(chance.randint(0, 2))]
        return values if "items" in part else dict(zip("ab", values, strict=False))
    choices = {
        "string": TEXTS,
        "integer": [1, 1, 2, 2, 3, 4, 0, 20_000],
        "number": [0, 1, 0.5, 2],
        "boolean": [True, False],
        "object": [{}],
    }
    return chance.choice(choices.get(part.get("type"), [1, "500m"]))


def test_random_specs_get_the_api_servers_verdict_and_its_rules_messages(api):
    chance, spec_schema = random.Random(2), schema.of_job()["properties"]["spec"]
    rules = {
        rule["message"]
        for _, part in schema.parts(spec_schema)
        for rule in part.get("x-kubernetes-validations", ())
    }
    torchft = {"framework": "torchft", "workersPerReplicaGroup": 2}
    bases = [
        {"command": ["a"]},
        {"trainLoopPerWorker": "a:b", "datasets": {"a": "a:b"}, "datasetConfig": {}},
        {"command": ["a"], "backendConfig": torchft, "scalingConfig": {"numWorkers": 2}},
        {"command": ["a"], "scalingConfig": {"minWorkers": 2, "maxWorkers": 4}},
        {"command": ["a"], "scalingConfig": {"useGpu": True, "resourcesPerWorker": {"GPU": 1}}},
    ]
    specs = [{"command": ["a"], "files": {"a": "x" * (2**20 + 1)}}]
    for _ in range(2500):
        drawn = random_value(chance, spec_schema)
        specs.append(merged(chance.choice(bases), drawn) if isinstance(drawn, dict) else drawn)
    specs.append(
        merged(bases[2], {"scalingConfig": bases[3]["scalingConfig"] | {"numWorkers": None}})
    )
    specs.append(merged(bases[2], {"scalingConfig": {"numWorkers": 4, "workersPerPod": 4}}))
    spread = {"numWorkers": 2, "workersPerPod": 2, "placementStrategy": "STRICT_SPREAD"}
    specs.append(merged(bases[0], {"scalingConfig": spread}))
    specs.append(bases[0] | {"scalingConfig": {"numWorkers": 20_000}})
    specs.append(merged(bases[4], {"scalingConfig": {"resourcesPerWorker": {"GPU": 0}}}))
    specs.append(bases[0] | {"code": {}})
    unstored = {"code": {"snapshot": "0" * 64}, "runConfig": {"storagePath": "none"}}
    gits = [{"url": "https://me:pass@example.com"}, {"revision": "-x"}, {"directory": "../a"}]
    specs += [bases[0] | unstored, *(bases[0] | {"code": {"git": {"url": "a"} | g}} for g in gits)]

    broken, accepted = set(), 0
    for spec in specs:
        job = texts.AS_OBJECT | {"spec": spec}
        path = f"{JOBS}/namespaces/default/trainjobs"
        answer = api.request("POST", path, job, dryRun="All", fieldValidation="Strict")
        ours = {problem.message for problem in checking.refusals(job)}
        assert answer.ok == (not ours), (spec, ours, answer.text)
        if ours and ours <= rules:
            assert ours == {rule for rule in rules if rule in answer.json()["message"]}, spec
            broken |= ours
        accepted += answer.ok
    assert broken == rules, "some rule was never broken, so nothing shows that we run it"
    assert accepted > 200


def trainer(**fields):
    return {"podTemplate": {"spec": {"containers": [{"name": "trainer", **fields}]}}}


@pytest.mark.parametrize(
    "spec",
    [
        {"files": {"../train.py": ""}},
        {"scalingConfig": {"resourcesPerWorker": {"memory": "16GB"}}},
        {"env": [{"name": "A", "valueFrom": {"secretRef": {"name": "a"}}}]},
        {"podTemplate": {"spec": {"nodeselector": {"a": "b"}}}},
        {"podTemplate": {"spec": {"containers": [{"name": "main"}]}}},
        {"podTemplate": {"metadata": {"labels": {"a": "b c"}}}},
        trainer(ports=[{"containerPort": "80"}]),
        trainer(args=["train.py"]),
    ],
    ids=str,
)
def test_what_we_say_the_operator_refuses_it_does(jobs, spec):
    manifest = jobs.manifest(**spec)
    with pytest.raises(ManifestError):
        manifests.check(manifest)
    assert jobs.apply(manifest).wait(state="Errored")["attempt"] == 0
