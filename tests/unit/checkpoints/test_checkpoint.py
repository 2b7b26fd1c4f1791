import gzip
import os
import pathlib
import pickle
import random

import pytest

from trainshed.checkpoints import Checkpoint, Retention, StorageError, filesystem
from trainshed.checkpoints.commit.run import Run


@pytest.fixture(autouse=True)
def private_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))


def test_files_and_metadata_make_the_round_trip(storage, tmp_path, monkeypatch):
    monkeypatch.setattr(filesystem, "CHUNK_BYTES", 100_000)
    files = {
        "a b/é%20.bin": random.Random(0).randbytes(250_000),
        "log.gz": gzip.compress(b"text"),
        "empty": b"",
    }
    for name, data in files.items():
        (path := tmp_path / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    source = Checkpoint.from_directory(tmp_path / "source")
    assert source.get_metadata() == {}
    source.set_metadata({"a": 1, "b": 1})

    stored = storage.upload(source, Run(storage, Retention()).begin())
    stored = pickle.loads(pickle.dumps(stored))
    stored.update_metadata({"b": 2})
    assert Checkpoint(stored.path, stored.filesystem).get_metadata() == {"a": 1, "b": 2}
    with stored.as_directory() as opened:
        for directory in (opened, stored.to_directory(), stored.to_directory(tmp_path / "copy")):
            assert {name: pathlib.Path(directory, name).read_bytes() for name in files} == files


def test_readers_share_a_download_until_the_last_leaves(s3_server):
    checkpoint = Checkpoint(s3_server.uri("shared"))
    checkpoint.set_metadata({})
    with checkpoint.as_directory() as first:
        with pickle.loads(pickle.dumps(checkpoint)).as_directory() as second:
            assert first == second
        assert os.listdir(first) == [".metadata.json"]
    assert not os.path.exists(first)
    assert repr(checkpoint) == "Checkpoint('s3://runs/shared')"


def test_a_local_checkpoint_is_read_in_place(tmp_path):
    with Checkpoint(tmp_path.as_uri()).as_directory() as directory:
        assert directory == str(tmp_path)
    assert tmp_path.exists()
    with pytest.raises(TypeError, match="as_directory"):
        os.listdir(Checkpoint(tmp_path))


def test_a_missing_checkpoint_is_not_an_empty_one(storage):
    with pytest.raises(FileNotFoundError, match="absent"):
        storage.checkpoint("absent").to_directory()


def test_a_path_that_its_filesystem_spells_otherwise_is_not_taken_for_empty(
    offline, tmp_path, monkeypatch
):
    import fsspec
    import pyarrow.fs

    (tmp_path / "runs/c").mkdir(parents=True)
    (tmp_path / "runs/c/model").write_text("weights")
    monkeypatch.chdir(tmp_path)
    files = pyarrow.fs.PyFileSystem(pyarrow.fs.FSSpecHandler(fsspec.filesystem("file")))
    with pytest.raises(StorageError, match="as the filesystem spells it"):
        Checkpoint("runs/c", files).to_directory()
    assert os.listdir(Checkpoint(tmp_path / "runs/c", files).to_directory()) == ["model"]


@pytest.mark.parametrize("option", ["tls_verify_certificates=false", "tls_ca_dir_path=/ca"])
def test_every_option_of_a_uri_reaches_the_filesystem(offline, option):
    import pyarrow.fs

    uri = "s3://key:secret@bucket/c?region=here&endpoint_override=127.0.0.1:1"
    delayed = f"{uri}&allow_delayed_open=true"
    opened = Checkpoint(f"{uri}&{option}").filesystem
    assert opened.equals(pyarrow.fs.FileSystem.from_uri(f"{delayed}&{option}")[0])
    assert not opened.equals(pyarrow.fs.FileSystem.from_uri(delayed)[0])
    assert opened.__reduce__()[1][0]["allow_delayed_open"]
