"""The kept working directory lies in the run directory, but is the program's."""

import pathlib

import pytest

from tests.unit.checkpoints.helpers import contents, names, save
from trainshed.checkpoints import Checkpoint, Retention, layout
from trainshed.checkpoints.commit.run import Run


@pytest.mark.parametrize("name", ["workdir", "./workdir/", "workdir/last", "workdir.1"])
def test_its_name_is_refused_for_a_checkpoint(local, name):
    run = Run(local, Retention())
    with pytest.raises(ValueError, match="reserved for the job's working directory"):
        run.begin(name)
    assert save(run, name="my/workdir").directory == "my/workdir"


def test_a_run_from_before_it_opens_and_nothing_there_is_ever_removed(storage, monkeypatch):
    with monkeypatch.context() as before:
        before.setattr(layout, "is_workdir", lambda _: False)
        run = Run(storage, Retention())
        save(run, "one", "workdir")
        again = save(run, "two", "workdir")
        run.begin("workdir.unfinished")
    theirs = ["workdir/out", "workdir.unfinished/out", ".trainshed/workdir/record"]
    for path in theirs:
        storage.files.write(f"{storage.path}/{path}", b"mine")

    run = Run(storage, Retention())
    run.close(finished=True)
    assert names(run.entries()) == ["workdir", again.directory]
    run = Run(storage, Retention(1))
    save(run, "three", "last")
    run.close(finished=True)
    assert names(run.entries()) == ["last"]
    assert [storage.files.read(f"{storage.path}/{path}") for path in theirs] == [b"mine"] * 3


def test_a_directory_in_it_is_an_ordinary_source(local):
    run = Run(local, Retention())
    source = pathlib.Path(local.path, "workdir", "staged")
    source.mkdir(parents=True)
    (source / "model").write_text("one")
    with pytest.raises(ValueError, match="not in its workdir"):
        local.adopt(Checkpoint(source))
    upload = run.begin("first")
    local.upload(Checkpoint(source), upload)
    (source / "model").write_text("two")
    assert contents(local, run.commit(upload, {}, 0).directory) == {"model": "one"}
    local.delete_source(Checkpoint(source))
    local.delete_source(Checkpoint(source.parent))
    assert list(source.parent.iterdir()) == []
