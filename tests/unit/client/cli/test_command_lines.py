"""Which words are trainshed's, which the program's, and which are mistakes."""

import json
import shlex

import pytest
from typer.testing import CliRunner

from tests.support import manifest_texts as texts
from trainshed_client.cli import main, options
from trainshed_client.local import session


@pytest.fixture
def call(tmp_path, monkeypatch):
    """Nothing starts: `run` ends at once with the job that it was given."""

    def finish(manifest, **_):
        return session.Outcome(manifest | {"status": {"state": "Finished"}}, None)

    monkeypatch.setattr(session, "run", finish)
    monkeypatch.setattr(options, "connect", lambda *_: pytest.fail("it turned to the cluster"))
    monkeypatch.chdir(tmp_path)
    for name, text in {"train.py": "", "job.yaml": texts.JOB, "job": texts.JOB}.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "two.yaml").write_text(f"{texts.JOB}\n---\n{texts.JOB}")
    return lambda line: CliRunner().invoke(main.app, shlex.split(line))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("submit --cpu 0.1 train.py --dry-run", "--dry-run follows the command"),
        ("submit python train.py --workers=8", "put -- before python"),
        ("submit train.py -n other", "-n follows"),
        ("submit train.py --no-pack", "--no-pack follows"),
        ("submit train.py --help", "--help follows"),
        ("submit train.py -- --dry-run", "--dry-run follows"),
        ("submit job.yaml --dry-run", "submit -f job.yaml"),
        ("submit --detach -f two.yaml --name one", "leave out --name"),
        ("submit --gpu 2 train.py", "--gpu takes no value"),
        ("submit --gpu 2 --dry-run train.py", "--gpu takes no value"),
        ("submit 'python train.py'", "give each word on its own"),
        ("submit LR=1 python train.py", "Use --env"),
        ("run train.py --workers 2", "--workers follows"),
        ("run 'python train.py --lr 1'", "give each word on its own"),
        ("run job.yaml job.yaml", "name one file"),
        ("run job.yaml -f job.yaml", "name one file"),
        ("run", "say what to run"),
        ("submit --launch twice train.py", "per-worker or per-pod"),
        ("submit --launch per-pod -w 2:4 train.py", "give --workers-per-pod"),
        ("submit --gpus-per-worker 8 accelerate launch train.py", "give --workers 8 --gpu"),
        ("submit -e N=2 sh -c 'torchrun --nproc-per-node ${N:-8} a.py'", "may depend on N"),
        ("scale job 0", "suspend it"),
    ],
)
def test_a_mistake_starts_nothing(call, line, cause):
    result = call(line)
    assert result.exit_code == 2
    assert cause in result.stderr


@pytest.mark.parametrize(
    "words",
    [
        "train.py --lr 0.1",
        "-w 2 -- python train.py --workers 8 --dry-run",
        "--gpu -e A=b --storage pvc://c --run-name r --max-failures 2 sh -c 'echo a'",
        "--launch per-pod -w 4 --keep out --keep '!out/tmp' train.py",
        "-- torchrun --nproc-per-node 2 train.py",
        """--function train:main --config '{"lr": 1}'""",
    ],
)
def test_run_builds_the_job_that_submit_does_less_its_files(call, words):
    submitted = json.loads(call(f"submit --dry-run -o json {words}").stdout)
    ran = json.loads(call(f"run -o json {words}").stdout)
    assert "train.py" in submitted["spec"].pop("files")
    if "--storage" not in words and "--function" not in words:
        ran["spec"].setdefault("runConfig", {})["storagePath"] = "default"
    assert (ran["metadata"], ran["spec"]) == (submitted["metadata"], submitted["spec"])


def test_after_two_dashes_all_is_the_programs(call):
    job = json.loads(call("run -o json -- train.py -o yaml --workers 3").stdout)
    assert job["spec"] == {"command": ["python", "train.py", "-o", "yaml", "--workers", "3"]}


@pytest.mark.parametrize("file", ["job.yaml", "job", "-f job"])
def test_options_may_follow_a_manifest(call, file):
    spec = json.loads(call(f"run {file} --workers 3 -o json").stdout)["spec"]
    assert spec == texts.AS_OBJECT["spec"] | {"scalingConfig": {"numWorkers": 3}}


def test_memory_with_no_unit_is_mentioned(call):
    assert "16 means 16 bytes" in call("submit --dry-run --memory 16 train.py").stderr
    assert "bytes" not in call("submit --dry-run --memory 16Gi train.py").stderr


def test_a_directory_named_like_the_program_is_no_manifest(call, tmp_path, monkeypatch):
    (tmp_path / "python").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path))  # as when no environment is active
    job = json.loads(call("run -o json python train.py").stdout)
    assert job["spec"] == {"command": ["python", "train.py"]}


def dry_run(call, words):
    result = call(f"submit --dry-run -o json {words}")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)["spec"], result.stderr


@pytest.mark.parametrize(
    ("words", "storage"),
    [
        ("train.py", "default"),
        ("-f job.yaml train.py", "default"),
        ("--storage none train.py", "none"),
        ("-f stored.yaml train.py", "s3://bucket"),
        ("-f job.yaml", None),
        ("--function train:main", None),
    ],
)
def test_a_command_insists_on_storage(call, tmp_path, words, storage):
    stored = texts.AS_OBJECT["spec"] | {"runConfig": {"storagePath": "s3://bucket"}}
    (tmp_path / "stored.yaml").write_text(json.dumps(texts.AS_OBJECT | {"spec": stored}))
    assert dry_run(call, words)[0].get("runConfig", {}).get("storagePath") == storage


def test_kept_paths_are_listed_in_order(call):
    spec, _ = dry_run(call, "--keep out --keep '!out/tmp' train.py")
    assert spec["runConfig"]["keepPaths"] == ["out", "!out/tmp"]


TWO_BY_FOUR = "torchrun --nnodes 2 --nproc_per_node=4 train.py"


@pytest.mark.parametrize(
    ("words", "scaling", "said"),
    [
        ("train.py", {}, ""),
        ("torchrun train.py", {}, ""),
        (TWO_BY_FOUR, {"numWorkers": 8}, "Taking 8 workers, as torchrun asks"),
        (f"-w 3 {TWO_BY_FOUR}", {"numWorkers": 3}, ""),
        (f"--gpu {TWO_BY_FOUR}", {"numWorkers": 8, "workersPerPod": 4}, "4 to a pod"),
        (f"--gpu --workers-per-pod 2 {TWO_BY_FOUR}", {"numWorkers": 8, "workersPerPod": 2}, "2 to"),
        (
            "torchrun --nnodes 1:3 --nproc-per-node 2 train.py",
            {"minWorkers": 2, "maxWorkers": 6, "workersPerPod": 2},
            "Taking 2 to 6 workers",
        ),
        ("./run.sh", {"numWorkers": 3}, "as accelerate launch asks"),
        ("sh -c 'torchrun --nproc-per-node ${N:-2} a.py'", {"numWorkers": 2}, "seems to ask"),
        ("--gpu accelerate launch train.py", {}, "so it gets one: give --workers"),
        ("--launch per-pod train.py", {}, ""),
        ("--launch PerPod -w 8 train.py", {"numWorkers": 8, "workersPerPod": 8}, ""),
        (
            "--launch per-pod -w 8 --workers-per-pod 4 train.py",
            {"numWorkers": 8, "workersPerPod": 4},
            "",
        ),
    ],
)
def test_the_size_is_the_options_or_else_the_launchers(call, tmp_path, words, scaling, said):
    (tmp_path / "run.sh").write_text("cd .\naccelerate launch --config_file ./a.yaml train.py\n")
    (tmp_path / "a.yaml").write_text("num_machines: 1\nnum_processes: 3\n")
    spec, notes = dry_run(call, words)
    assert spec.get("scalingConfig", {}) == scaling | ({"useGpu": True} if "--gpu" in words else {})
    assert spec.get("launch") == ("PerPod" if "--launch" in words else None)
    assert said in notes if said else "Taking" not in notes


def test_run_reads_the_script_here_and_knows_this_machines_gpus(call, tmp_path, monkeypatch):
    (tmp_path / "run.sh").write_text("torchrun --nproc-per-node gpu train.py")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1,2")
    result = call("run --gpu -o json run.sh")
    scaling = json.loads(result.stdout)["spec"]["scalingConfig"]
    assert scaling == {"numWorkers": 3, "workersPerPod": 3, "useGpu": True}
    assert "Taking 3 workers" in result.stderr


def test_a_dry_run_prints_no_secret(call, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "first-value")
    spec, notes = dry_run(call, "-e HF_TOKEN -e DB=pg://me:second2@db -e LR=0.1 train.py")
    assert spec["env"] == [
        *(
            {"name": name, "valueFrom": {"secretKeyRef": {"name": "train-env", "key": name}}}
            for name in ("HF_TOKEN", "DB")
        ),
        {"name": "LR", "value": "0.1"},
    ]
    assert "Not printed: HF_TOKEN, DB" in notes
    assert not any(value in notes for value in ("first-value", "second2"))


def test_a_token_among_the_arguments_is_mentioned(call):
    _, notes = dry_run(call, f"-- train.py --token hf_{'aB' * 17}")
    assert "command holds a Hugging Face token" in notes


VOLUME = "spec:\n  podTemplate: {spec: {volumes: [{name: data, emptyDir: {}}]}}\n"


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (f"metadata: {{name: a}}\n{VOLUME}", "submit --dry-run -f part.yaml --pack -- bash go.sh"),
        (f"metadata: {{name: a}}\n{VOLUME}", "run -f part.yaml -- bash go.sh"),
        (VOLUME, "submit --dry-run -f part.yaml --name a -- bash go.sh"),
        ("metadata: {name: a}", "submit --dry-run -f part.yaml -- bash go.sh"),
    ],
)
def test_options_complete_a_manifest(call, tmp_path, text, line):
    (tmp_path / "part.yaml").write_text(texts.HEAD + text)
    job = json.loads(call(line.replace(" -f ", " -o json -f ")).stdout)
    assert (job["metadata"]["name"], job["spec"]["command"]) == ("a", ["bash", "go.sh"])
    assert ("podTemplate" in job["spec"]) == (VOLUME in text)


@pytest.mark.parametrize("command", ["submit --dry-run", "run"])
def test_what_the_options_leave_missing_is_named_with_its_line(call, tmp_path, command):
    (tmp_path / "part.yaml").write_text(f"{texts.HEAD}metadata: {{name: a}}\n{VOLUME}")
    said = str(call(f"{command} -f part.yaml").exception)
    assert said.startswith("part.yaml:4: spec: set exactly one of")
    (tmp_path / "part.yaml").write_text(texts.HEAD + VOLUME)
    said = str(call(f"{command} -f part.yaml train.py").exception)
    assert said == "part.yaml:1: metadata.name: is required"
