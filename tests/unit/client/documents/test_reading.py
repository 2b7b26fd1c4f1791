"""tests/cli/test_like_kubectl.py holds the same texts to the real kubectl."""

import io
import itertools
import json
import random

import pytest

from tests.support import manifest_texts as texts
from trainshed_client import manifests
from trainshed_client.documents import reading
from trainshed_client.errors import ManifestError
from trainshed_client.manifests import validation


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "job.yaml").write_bytes(texts.encoded(text))
        return str(tmp_path / "job.yaml")

    return save


def config_of(*lines):
    contents = reading.parse(texts.with_config(*lines).encode(), "job.yaml")
    return contents.documents[0].value["spec"]["trainLoopConfig"], list(map(str, contents.problems))


@pytest.mark.parametrize("name", texts.SAME_JOB)
def test_a_job_is_the_same_however_it_was_saved(saved, name):
    assert manifests.load(saved(texts.SAME_JOB[name])) == [texts.AS_OBJECT]


@pytest.mark.parametrize("name", texts.REFUSED)
def test_a_refusal_names_the_line_and_the_cause(name):
    text, line, words = texts.REFUSED[name]
    _, problems = validation.examine(reading.parse(texts.encoded(text), "job.yaml"))
    (error,) = (problem for problem in problems if not problem.warning)
    assert (error.file, error.line) == ("job.yaml", line)
    assert words in str(error)


def test_scalars_follow_kubectl_and_not_pyyaml():
    config, _ = config_of('a: [1e-3, 1.0, "4", y, off, 0755, 0o17, 089, 1:30, 2024-01-02, =, ~]')
    expected = [0.001, 1, "4", True, False, 493, 15, 89, "1:30", "2024-01-02", "=", None]
    assert json.dumps(config["a"]) == json.dumps(expected)


def test_what_kubectl_loses_in_silence_gets_a_warning():
    config, warnings = config_of("n: 3", "lr: 1", "lr: 2", "deep: {x: 3, <<: {x: 1}}")
    assert config == {"false": 3, "lr": 2, "deep": {"x": 1}}
    field = "warning: spec.trainLoopConfig"
    assert warnings == [
        f'job.yaml:12: {field}: kubectl reads the key n as "false": put it in quotes',
        f"job.yaml:14: {field}.lr: also set on line 13, which kubectl ignores",
        f"job.yaml:15: {field}.deep.x: kubectl lets << override it: put << first",
    ]


def test_aliases_share_nothing_and_cannot_fill_the_memory():
    config, _ = config_of("a: &a []", "b: *a")
    assert config["a"] is not config["b"]
    doubling = [f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]" for n in range(60)]
    for start in ("1", "x" * 100_000):
        text = texts.with_config(f"a0: &a0 {start}", *doubling[: 60 if start == "1" else 15])
        assert "expands to more than" in str(*reading.parse(text.encode(), "job.yaml").problems)


@pytest.mark.parametrize("opening", ["a: [", '{"a": ['])
def test_endless_nesting_is_refused(opening):
    assert len(reading.parse((opening + "[" * 5000).encode(), "job.yaml").problems) == 1


def test_text_in_another_encoding_is_refused_rather_than_mangled(saved):
    with pytest.raises(ManifestError, match=r"job.yaml:10: is not UTF-8: save it as UTF-8"):
        manifests.load(saved(texts.JOB.encode("cp1252", "ignore")))


def test_kubeflows_train_job_is_another_kind(saved):
    theirs = "apiVersion: trainer.kubeflow.org/v1alpha1\nkind: TrainJob\nspec: {runtimeRef: {}}\n"
    assert manifests.load(saved(f"{theirs}---\n{texts.JOB}")) == [texts.AS_OBJECT]
    assert manifests.read(saved(f"{theirs}---\n{texts.JOB}")).others == 1
    with pytest.raises(ManifestError, match="`trainshed convert` makes one"):
        manifests.load(saved(theirs))


def test_standard_input_and_a_missing_file(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(texts.SAME_JOB["utf-16-le"])))
    assert manifests.load("-") == [texts.AS_OBJECT]
    with pytest.raises(ManifestError, match=r"nowhere\.yaml: cannot be read: No such file"):
        manifests.load("nowhere.yaml")


def test_programs_are_written_as_blocks():
    assert "  a.py: |\n    if x: \n    \tgo()\n" in manifests.dump(
        {"f": {"a.py": "if x: \n\tgo()\n"}}
    )


def test_what_is_written_reads_back_exactly():
    chance = random.Random(0)
    pieces = [*"\n\n\r\t  a#:'\x00\x85\u2028\ufeff\N{ROCKET}", "---", "1e3", "y"]
    words = ["".join(chance.choices(pieces, k=chance.randint(0, 6))) for _ in range(1500)]
    document = {"apiVersion": "v1", "kind": "Any", "files": dict(itertools.pairwise(words))}
    contents = reading.parse(manifests.dump(document).encode(), "job.yaml")
    assert (contents.problems, contents.documents[0].value) == ([], document)


def test_no_damage_to_a_file_gives_a_traceback():
    chance = random.Random(0)
    for _ in range(200):
        text = chance.choice([texts.JSON, texts.OTHER_VALUES["merges"]])
        start = chance.randrange(len(text))
        damage = "".join(chance.choices("\n\r\t -:{}[]&*!<\"'%?\x85", k=chance.randint(0, 3)))
        text = text[:start] + damage + text[start + chance.randint(0, 20) :]
        _, problems = validation.examine(reading.parse(text.encode(), "job.yaml"))
        assert all(str(problem).isprintable() for problem in problems)


def test_loading_tells_what_it_loses(saved):
    loaded = manifests.read(saved(texts.with_config("n: 3") + "---\napiVersion: v1\nkind: Pod"))
    (warning,) = loaded.warnings
    assert (len(loaded.jobs), loaded.others) == (1, 1)
    assert 'kubectl reads the key n as "false"' in warning


@pytest.mark.parametrize(
    ("text", "start", "words"),
    [
        (f"```yaml\n{texts.JOB}```\n", "job.yaml:1: ", "remove Markdown's"),
        (f"// mine\n{texts.JSON}", "job.yaml:1: ", "// comments"),
        (texts.JOB.replace(": ", ":\xa0", 1), "job.yaml:1: ", "no-break spaces"),
        (f"{texts.JOB}---\n{texts.JOB}".replace("\n", "\r"), "job.yaml: ", "CR alone"),
        ('{"apiVersion": "v1", "kind": "A", "lr": NaN}', "job.yaml: warning", "read as text"),
    ],
    ids=["fence", "comment", "no-break space", "CR", "NaN"],
)
def test_mistakes_of_pasting_and_saving_are_named(text, start, words):
    (problem,) = reading.parse(text.encode(), "job.yaml").problems
    assert str(problem).startswith(start)
    assert words in problem.message


@pytest.mark.parametrize("key", ["123456789.0", "0.12345678", ".inf"])
def test_a_key_that_kubectl_would_spell_otherwise_is_refused(key):
    (problem,) = reading.parse(texts.with_config(f"{key}: 1").encode(), "job.yaml").problems
    assert (problem.line, problem.warning) == (12, False)
    assert problem.message.endswith("put it in quotes")
