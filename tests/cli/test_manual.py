"""Follows each page as a reader would: saves the files that it shows, and types its commands."""

import os
import shutil
import subprocess

import pytest

from tests.cli.executable import kubeconfig
from tests.deploy.tools import run
from tests.support import manual

# What the pages' commands name, of a checkout.
CHECKOUT = ("charts", "crds", "deploy", "docs", "examples")


def is_run(block):
    return block.language == "sh" and not block.excused


@pytest.fixture(scope="module", autouse=True)
def chart(api, operator_process):
    operator_process.stop()
    run(manual.ROOT / "hack/install-chart")
    yield
    run("helm", "uninstall", "trainshed", "--namespace", "trainshed-system", "--wait")


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    "page",
    [page for page in manual.PAGES if any(map(is_run, manual.blocks(page)))],
    ids=lambda page: page.name,
)
def test_the_page_can_be_followed(page, namespace, tmp_path, request):
    if any("helm upgrade" in block.text for block in filter(is_run, manual.blocks(page))):
        # Its values would replace ours, and with them the default storage that other pages use.
        request.addfinalizer(lambda: run(manual.ROOT / "hack/install-chart"))
    checkout = tmp_path / "checkout"
    for name in CHECKOUT:
        shutil.copytree(manual.ROOT / name, checkout / name)
    config = kubeconfig(tmp_path / "kubeconfig", namespace=namespace.name)
    # The sandbox's nodes hold the two images under this name.
    environment = os.environ | {"KUBECONFIG": str(config), "REGISTRY": "localhost"}

    for block in manual.blocks(page):
        if block.file_name:
            (checkout / block.file_name).parent.mkdir(exist_ok=True)
            (checkout / block.file_name).write_text(block.text)
        elif is_run(block):
            done = subprocess.run(
                ["bash", "-euxo", "pipefail", "-c", block.text],
                cwd=checkout,
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
            )
            assert done.returncode == 0, f"{block}\n{done.stdout}\n{done.stderr}"
