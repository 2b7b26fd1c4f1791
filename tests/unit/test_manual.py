"""What the manual shows, as far as that can be checked with no cluster."""

import re
import shlex
import subprocess

import pytest
import typer
import yaml

from tests.support import manual
from trainshed_client import manifests
from trainshed_client.cli.main import app

CHART = manual.ROOT / "charts/trainshed"
pages = pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.name)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", manual.prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


@pages
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", manual.prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    readme = (manual.ROOT / "README.md").read_text()
    paths = [page.relative_to(manual.ROOT) for page in manual.ROOT.glob("docs/**/*.md")]
    assert [path for path in paths if f"({path})" not in readme] == []


@pages
def test_make_targets_exist(page):
    targets = re.findall(r"^([\w-]+):", (manual.ROOT / "Makefile").read_text(), re.MULTILINE)
    named = re.findall(r"(?:^|`)make ([\w-]+)", page.read_text(), re.MULTILINE)
    assert set(named) <= set(targets)


def is_chart_values(block):
    return block.file_name == "values.yaml"


def is_ours(block):
    shown = yaml.safe_load(block.text)
    if "apiVersion" in shown:
        return shown["apiVersion"].startswith("trainshed.dev/")
    return block.file_name not in ("values.yaml", "kustomization.yaml")


@pytest.mark.parametrize("block", [*filter(is_ours, manual.all_blocks("yaml"))], ids=str)
def test_jobs_and_parts_of_jobs_are_valid(block):
    shown = yaml.safe_load(block.text)
    job = shown if "spec" in shown else {"spec": shown}
    if "apiVersion" not in job:
        job |= {"apiVersion": "trainshed.dev/v1alpha1", "kind": "TrainJob"}
        job["metadata"] = {"name": "shown"} | job.get("metadata", {})
        if "trainLoopPerWorker" not in job["spec"]:
            job["spec"].setdefault("command", ["python", "train.py"])
    manifests.check(job)


@pytest.mark.parametrize("block", [*filter(is_chart_values, manual.all_blocks("yaml"))], ids=str)
def test_the_chart_takes_the_values(block):
    command = ["helm", "template", CHART, "--values", "-"]
    done = subprocess.run(command, input=block.text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("block", manual.all_blocks("python"), ids=str)
def test_python_compiles(block):
    compile(block.text, str(block), "exec")


def commands_not_run():
    for block in manual.all_blocks("sh"):
        for line in re.split(r"\n|&&", block.text.replace("\\\n", "")):
            if block.excused and line.strip().startswith("trainshed "):
                yield line.strip()


@pytest.mark.parametrize("line", [*commands_not_run()])
def test_commands_that_no_test_runs_at_least_parse(line):
    _, name, *arguments = shlex.split(line, comments=True)
    typer.main.get_command(app).commands[name].make_context(name, arguments)
