"""From a script in a directory to a job's end."""

import json
import re
import signal

import yaml

from tests.cli.executable import Background, complaint, trainshed
from tests.e2e.cluster import BARE_IMAGE, Job

SMALL = ("--image", BARE_IMAGE, "--cpu", "10m", "--storage", "none")


def test_a_script_runs_with_its_files_arguments_and_variables(jobs, tmp_path):
    project = tmp_path / "project"
    (project / "lib").mkdir(parents=True)
    (project / "lib/net.py").write_text("SIZE = 7")
    (project / ".gitignore").write_text("*.log")
    (project / "old.log").write_text("ignored")
    (project / "My_Train.py").write_text(
        "import json, os, sys, lib.net\n"
        "seen = [os.environ[name] for name in ('A', 'HERE', 'TOKEN')]\n"
        "print(json.dumps([sys.argv[1:], seen, lib.net.SIZE, os.path.exists('old.log')]))"
    )
    jobs.create("secrets", "hub", stringData={"token": "s3cret"})
    arguments = ["--workers", "9", "-n", "", "a b", "$(HERE)", "*", "--", "[/red]", "é\n'\""]
    value = "$(HERE) $$ $$(x)=$"
    done = trainshed(
        *("submit", "-n", jobs.name, "--workers", 2, *SMALL, "-e", f"A={value}", "-e", "HERE"),
        *("--secret", "TOKEN=hub:token", "--", "python", "My_Train.py", *arguments),
        cwd=project,
        env={"HERE": "local"},
    )
    printed = dict(re.findall(r"^\[rank (\d)\] (\[.*)$", done.stdout, re.M))
    expected = [arguments, [value, "local", "s3cret"], 7, False]
    assert {rank: json.loads(text) for rank, text in printed.items()} == dict.fromkeys(
        "01", expected
    )
    assert re.search(r" my-train-\w{5} Finished", done.stderr.splitlines()[-1])
    assert "\x1b" not in done.stdout + done.stderr


def test_a_failure_is_explained_and_the_job_can_be_replaced(jobs, tmp_path):
    script = tmp_path / "train.py"
    script.write_text("def main(config):\n    raise ValueError(config['why'])")
    submit = ("submit", "-n", jobs.name, "--name", "job", *SMALL, "--working-dir", tmp_path)
    manifest = tmp_path / "job.yaml"
    manifest.write_text(json.dumps(jobs.manifest(code="", trainLoopConfig={"why": "old"})))
    done = trainshed(*submit, "-f", manifest, "--config", '{"why": "[/bad] :x:"}', code=1)
    assert "Failed first: Exception in attempt 1 (rank 0, pod job-" in done.stderr
    assert done.stderr.endswith("ValueError: [/bad] :x:\n")

    described = trainshed("describe", "job", "-n", jobs.name).stdout
    for part in ("Errored", "1 worker failure", "line 2, in main", "ValueError: [/bad] :x:"):
        assert part in described
    assert re.search(r"^Attempts:\n.*\n  1 +1 +\w+ \d\d [\d:]+ +\w+ +Exception", described, re.M)
    for command in (["wait"], ["watch"], ["logs", "-f"]):
        trainshed(*command, "job", "-n", jobs.name, code=1)
    assert "has ended, as Errored" in complaint("resume", "job", "-n", jobs.name)
    assert "had no rank 7" in complaint("logs", "job", "--rank", 7, "-n", jobs.name)
    assert "has no workers now" in complaint("stacks", "job", "-n", jobs.name)

    script.write_text("print('mended')")
    assert "add --replace" in trainshed(*submit, "train.py", code=5).stderr
    complaint(*submit, "--replace", "--workers", 0, "train.py", code=1)
    assert "16GB" in complaint(*submit, "--replace", "--memory", "16GB", "train.py", code=1)
    assert Job(jobs, "job").status["state"] == "Errored"
    assert "mended" in trainshed(*submit, "--replace", "train.py").stdout.splitlines()


def test_ctrl_c_leaves_the_job_running_and_says_how_to_end_it(jobs):
    program = "import time; print('training'); time.sleep(1000)"
    submit = ("submit", "-n", jobs.name, "--name", "job", "--no-pack", *SMALL)
    with Background(*submit, "python3", "-c", program) as running:
        running.says("training\n")
        running.process.send_signal(signal.SIGINT)
        assert running.exit_code() == 130
        advice = re.search("To end it: +(.*)", running.stderr)[1]
    assert Job(jobs, "job").wait(state="Running")
    assert "abort it and add --replace" in complaint(*submit, "--replace", "true")
    assert "has not ended" in complaint("delete", "job", "-n", jobs.name)
    trainshed(program=["sh", "-c", advice])
    trainshed("wait", "job", "-n", jobs.name, code=3)
    assert "training" in trainshed("logs", "job", "-n", jobs.name).stdout.splitlines()
    assert trainshed("delete", "job", "tj/job", "-n", jobs.name).stdout == "job job is deleted\n"
    assert "no job job" in complaint("describe", "job", "-n", jobs.name)


def test_a_dry_run_needs_no_cluster_and_prints_what_kubectl_can_apply(namespace, tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    (project / "train.py").write_text("import torch\n\nprint('on')\n")
    trainshed(
        *("submit", "--workers", "2:8", "--gpu", "--memory", "16Gi", "--max-failures", -1),
        *("--storage", "pvc://runs/a", "--queue", "research", "--dry-run", "-o", "yaml"),
        *("--", "python", "train.py", "--lr", "1e-3", "no"),
        program=["sh", "-c", 'trainshed "$@" > job.yaml', "sh"],
        cwd=project,
        env={"KUBECONFIG": str(tmp_path / "missing")},
    )
    printed = (project / "job.yaml").read_text()
    assert "train.py: |\n" in printed
    stored = json.loads(
        namespace.kubectl("create", "--dry-run=server", "-ojson", "-f-", stdin=printed)
    )
    assert yaml.safe_load(printed)["metadata"] == {
        "name": "train",
        "labels": {"kueue.x-k8s.io/queue-name": "research"},
    }
    assert stored["spec"] == {
        "command": ["python", "train.py", "--lr", "1e-3", "no"],
        "files": {"train.py": (project / "train.py").read_text()},
        "runConfig": {"storagePath": "pvc://runs/a", "failureConfig": {"maxFailures": -1}},
        "scalingConfig": {
            "minWorkers": 2,
            "maxWorkers": 8,
            "useGpu": True,
            "resourcesPerWorker": {"memory": "16Gi"},
        },
    }


def test_several_manifests_are_submitted_detached(namespace):
    manifests = [namespace.manifest(name, suspend=True) for name in ("one", "two")]
    for manifest in manifests:
        manifest["metadata"]["namespace"] = namespace.name
    text = yaml.safe_dump_all([*manifests, {"apiVersion": "v1", "kind": "ConfigMap"}])
    assert "add --detach" in trainshed("submit", "-f", "-", input=text, code=2).stderr
    assert "not for default" in complaint("submit", "-df-", "-ndefault", input=text, code=1)
    done = trainshed("submit", "-f", "/dev/stdin", "--detach", input=text)
    assert done.stdout == "one\ntwo\n"
    assert done.stderr.count("Apply the other 1 with kubectl") == 1
    assert Job(namespace, "two").get()["spec"] == manifests[1]["spec"]
