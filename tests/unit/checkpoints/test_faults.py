"""Storage that is full, read-only, unshared or unreachable is named as such."""

import os
import socket
import subprocess
import sys
import textwrap
import traceback

import pytest

from tests.support import s3
from tests.unit.checkpoints.helpers import contents, save
from trainshed.checkpoints import (
    Retention,
    Storage,
    StorageError,
    StorageUnreachableError,
    StorageUnsharedError,
    StorageUnwritableError,
    arrow,
)
from trainshed.checkpoints.commit.run import Run

PRELUDE = """
import os, subprocess, sys
from tests.unit.checkpoints.helpers import *
from trainshed.checkpoints import *
from trainshed.checkpoints.commit.run import Run
storage = Storage.at(sys.argv[1], "run")
def failure(action):
    try:
        action()
    except StorageError as error:
        return f"{type(error).__name__}: {error}"
"""


def run_python(directory, program, prefix=()):
    command = [*prefix, sys.executable, "-c", PRELUDE + textwrap.dedent(program), str(directory)]
    root = os.path.abspath(f"{__file__}/../../../..")
    done = subprocess.run(command, cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def on_small_volume(directory, program):
    mount = 'mount -t tmpfs -o size=256k tmpfs "$0" && exec "$@"'
    prefix = ["unshare", "--mount", "--map-root-user", "sh", "-c", mount, str(directory)]
    return run_python(directory, program, prefix)


def test_a_full_volume_is_named_and_the_next_attempt_frees_it(tmp_path):
    program = """
        run = Run(storage, Retention())
        save(run, "safe", "first")
        upload = run.begin("second")
        print(failure(lambda: upload_files(storage, upload, {str(i): "x" for i in range(100)})))
        assert os.statvfs(storage.path).f_bavail == 0
        print(failure(lambda: run.commit(upload, {}, 1)))
        print(failure(lambda: storage.probe(run.epoch)))
        run = Run(storage, Retention())
        print(contents(storage, run.latest.directory), save(run, name="second").directory)
    """
    *failures, recovered = on_small_volume(tmp_path, program)
    assert len(failures) == 3
    for failure in failures:
        assert failure.startswith(f"StorageFullError: Storage is full: cannot write {tmp_path}/run")
    assert recovered == "{'model': 'safe'} second"


def test_a_read_only_mount_is_named(tmp_path):
    program = """
        run = Run(storage, Retention())
        subprocess.run(["mount", "-o", "remount,bind,ro", sys.argv[1]], check=True)
        print(failure(lambda: storage.probe(run.epoch)))
        print(failure(lambda: Run(storage, Retention())))
    """
    by_probe, by_opening = on_small_volume(tmp_path, program)
    for failure in (by_probe, by_opening):
        assert failure.startswith("StorageUnwritableError: Storage is not writable")
        assert failure.endswith("Read-only file system")


def test_mounted_paths_need_no_pyarrow_and_uris_say_that_they_do(tmp_path):
    program = """
        assert not {"pyarrow", "numpy", "ray", "torch"} & set(sys.modules)
        sys.modules["pyarrow"] = None
        checkpoint = storage.checkpoint(save(Run(storage, Retention())).directory)
        print(os.listdir(checkpoint.to_directory(sys.argv[1] + "/copy")), checkpoint.filesystem)
        print(failure(lambda: Storage.at("s3://key:se/cret@bucket/path?token=secret", "run")))
    """
    copied, refused = run_python(tmp_path, program)
    assert copied == "['model'] None"
    assert "Storage at s3://bucket/path needs pyarrow" in refused


def test_unshared_storage_is_named_even_if_it_holds_an_older_run(tmp_path):
    here, there = Storage.at(tmp_path / "a", "run"), Storage.at(tmp_path / "b", "run")
    Run(here, Retention())
    run = Run(here, Retention())
    for _ in range(2):
        with pytest.raises(StorageUnsharedError, match="not shared"):
            there.probe(run.epoch, timeout_s=0)
        Run(there, Retention())


@pytest.mark.parametrize(
    "mistake",
    [{"secret_key": "wrong-secret"}, {"access_key": s3.READ_ONLY_ACCESS_KEY}, {"bucket": "absent"}],
    ids=str,
)
def test_a_refusing_bucket_is_named_without_credentials(s3_server, mistake):
    mistake = {"access_key": s3.READ_ONLY_ACCESS_KEY} | mistake
    with pytest.raises(StorageUnwritableError, match=r"s3://\w+/refused/run") as caught:
        Run(Storage.at(s3_server.uri("refused", **mistake), "run"), Retention())
    assert "secret" not in str(caught.value)


def test_a_bad_uri_is_named_without_credentials(offline):
    uri = "nonsense://user:hun ter2@host/path?sig=hunter2"
    with pytest.raises(StorageError) as caught:
        Storage.at(uri, "run")
    assert "ter2" not in "".join(traceback.format_exception(caught.value))


def test_a_server_that_is_down_is_named_as_unreachable(offline, monkeypatch):
    import pyarrow.fs

    monkeypatch.setattr(arrow, "RETRY_DELAYS_S", (0, 0))
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        filesystem = pyarrow.fs.S3FileSystem(
            anonymous=True,
            region=s3.REGION,
            endpoint_override=f"http://127.0.0.1:{not_listening.getsockname()[1]}",
            retry_strategy=pyarrow.fs.AwsStandardS3RetryStrategy(max_attempts=1),
        )
        with pytest.raises(StorageUnreachableError, match="unreachable: cannot read s3://runs/run"):
            Run(Storage.at("runs", "run", filesystem), Retention())


class Flaky:
    """Fails the first few times that an output stream is opened."""

    def __init__(self, inner, errors):
        self.inner, self.errors = inner, errors

    def __getattr__(self, name):
        if name == "open_output_stream" and self.errors:
            raise OSError(self.errors.pop())
        return getattr(self.inner, name)


def test_only_transient_errors_are_retried_and_not_for_ever(custom, monkeypatch):
    monkeypatch.setattr(arrow, "RETRY_DELAYS_S", (0, 0))
    errors = ["AWS Error SLOW_DOWN"] * 2
    run = Run(Storage.at("storage", "run", Flaky(custom.filesystem, errors)), Retention())
    assert contents(custom, save(run).directory) == {"model": "weights"}
    for text, left in [("AWS Error SLOW_DOWN", 2), ("AWS Error ACCESS_DENIED", 4)]:
        errors[:] = [text] * 5
        with pytest.raises(StorageError, match=text):
            run.begin()
        assert len(errors) == left
