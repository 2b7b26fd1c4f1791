"""Puts the storage of other suites' tests on mounts: one for the test, and one for each node."""

import contextlib
import dataclasses
import pathlib
import subprocess
import uuid

import pytest

from tests.agent import harness
from tests.mounts import fuse
from tests.unit.checkpoints.conftest import offline, s3_server

__all__ = ["offline", "s3_server"]

NODES = 3  # so that a later pair of pods meets warm caches, under other ranks
_POINTS = pathlib.Path("/mnt")  # some tests hide what is mounted under the temporary directory


# Tests of the other suites that are about something else than a kind of mount has.
_BUCKETS = {"s3fs", "rclone", "rclone-of-a-directory"}
_NOT_FOR = {
    # A bucket is not fenced by a scratch directory.
    "test_a_takeover_in_the_middle_of_a_file_stops_that_file": _BUCKETS,
    # The test itself makes a link.
    "test_only_subdirectories_of_the_run_are_adopted": {"rclone-of-a-directory"},
    # Only a shared working directory does this.
    "test_the_documented_path_of_files_leads_to_the_shared_directory": _BUCKETS,
}


def pytest_collection_modifyitems(items):
    """Of the tests that a module here imports, only those are kept that meet a mount."""

    def belongs(item):
        if item.path.parent != pathlib.Path(__file__).parent or "api" in item.fixturenames:
            return True
        kind = item.callspec.params.get("mount") if hasattr(item, "callspec") else None
        return bool(kind) and kind not in _NOT_FOR.get(item.originalname, ())

    items[:] = filter(belongs, items)


@dataclasses.dataclass(frozen=True)
class Views:
    """One directory, as the test sees it and as each node does."""

    own: pathlib.Path
    nodes: list[pathlib.Path]

    def __truediv__(self, name):
        return Views(self.own / name, [node / name for node in self.nodes])


@pytest.fixture(scope="session")
def points(offline):
    fuse.enter_private_namespace()
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", _POINTS], check=True)
    return _POINTS


@pytest.fixture(scope="session")
def mount_views(points, request, tmp_path_factory):
    made = {}

    def commands(kind):
        """The test's own mount, which caches nothing, and a node's."""
        served = tmp_path_factory.mktemp(kind)
        of_directory = {
            "nfs": fuse.nfs(served),
            "no-rename": fuse.nfs(served, "--rename-deny", "-o", "subtype=mountpoint-s3"),
            "rclone-of-a-directory": fuse.rclone(served, "--dir-cache-time=0"),
        }
        if kind in of_directory:
            uncached = "entry_timeout=0,negative_timeout=0,attr_timeout=0"
            return fuse.nfs(served, "-o", uncached), of_directory[kind]
        bucket = fuse.bucket_of(server := request.getfixturevalue("s3_server"))
        uncached = "entry_timeout=0", "attr_timeout=0", "max_stat_cache_size=0"
        return fuse.s3fs(server, *uncached), {
            # Its later releases remember what is missing by default.
            "s3fs": fuse.s3fs(server, "enable_noobj_cache"),
            "rclone": fuse.rclone(bucket, "--dir-cache-time=0"),
            "rclone-with-cached-listings": fuse.rclone(bucket),
            "rclone-with-delayed-uploads": fuse.rclone(
                bucket, "--dir-cache-time=0", "--vfs-cache-mode=writes", "--vfs-write-back=1h"
            ),
        }[kind]

    def views_of(kind):
        if kind not in made:
            own, node = commands(kind)
            first, *others = (
                stack.enter_context(fuse.mounted(command, points / f"{kind}-{number}"))
                for number, command in enumerate([own, *[node] * NODES])
            )
            made[kind] = Views(first, others)
        return made[kind]

    with contextlib.ExitStack() as stack:
        yield views_of


@pytest.fixture(params=["nfs", "s3fs", "rclone"])
def mount(request):
    return request.param


@pytest.fixture
def views(mount_views, mount):
    made = mount_views(mount) / uuid.uuid4().hex
    made.own.mkdir()
    (made.own / "kept").touch()  # rclone sees no empty directory
    for node in made.nodes:
        node.mkdir(exist_ok=True)  # a cached listing may lack it
    return made


@pytest.fixture
def run(views):
    return views.own / "runs" / "job-uid"


class PodsOnNodes(harness.Pods):
    """Where the test has its own mount, each pod has that of its node. Pods take nodes in turn."""

    def __init__(self, directory, views):
        super().__init__(directory)
        # An agent starts in <directory>/pod-<number>/workingDir.
        script = """
            pod=${PWD%/*}; nodes=($1); mount --bind "${nodes[${pod##*-} % ${#nodes[@]}]}" "$0"
            shift; exec "$@"
        """
        nodes = " ".join(map(str, views.nodes))
        self._wrapper = ["unshare", "--mount", "bash", "-ec", script, str(views.own), nodes]

    async def start(self, count=1, *, wrapper=(), **options):
        return await super().start(count, wrapper=[*self._wrapper, *wrapper], **options)


@pytest.fixture
async def pods(tmp_path, views):
    started = PodsOnNodes(tmp_path, views)
    yield started
    started.close()
