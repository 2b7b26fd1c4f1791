"""The run remembers the sums of its latest checkpoint, and each copy is read against them."""

import pathlib
import pickle

import pytest

from tests.unit.checkpoints.helpers import save
from trainshed.checkpoints import Checkpoint, Retention, StorageError
from trainshed.checkpoints.commit import journal, takeover
from trainshed.checkpoints.commit.run import Run
from trainshed.checkpoints.nearest import sums
from trainshed.checkpoints.nearest.resumed import Resumed, Unstored


@pytest.fixture
def known(tmp_path):
    (tmp_path / "model").write_text("weights")
    return {"model": sums.of_file(str(tmp_path / "model"))}


def texts(checkpoint):
    with checkpoint.as_directory() as directory:
        return {path.name: path.read_text() for path in pathlib.Path(directory).iterdir()}


def test_only_the_latest_checkpoints_sums_are_remembered(local, known, monkeypatch):
    monkeypatch.setattr(journal, "PACK", 3)
    monkeypatch.setattr(journal, "_ENTRIES_PER_CHANGE", 0.5)
    run = Run(local, Retention())
    late = run.take_serial()
    for number in range(8):
        save(run, files=known, hold=str(number))
        run.abandon(run.begin())
        assert takeover.look(local, Retention()).contents.hold == str(number)
    save(run, files=known, hold="late", serial=late)
    run = Run(local, Retention())
    assert (run.contents.hold, run.contents.files) == ("7", known)

    local.files.remove(f"{local.path}/{run.latest.directory}")
    run = Run(local, Retention())
    assert run.contents is None
    save(run, files=known)
    save(run)
    assert Run(local, Retention()).contents is None


def test_a_file_that_ranks_wrote_differently_has_no_sum():
    same, other = (1, 2), (1, 3)
    assert sums.agreed([{"a": same, "b": same}, {"a": same, "b": other}, {"b": same}]) == {
        "a": same
    }


@pytest.mark.parametrize(
    ("text", "problem"), [(None, "is missing"), ("w", "has 1 bytes"), ("Weights", "the checksum")]
)
def test_a_damaged_download_is_named(custom, known, text, problem):
    path = f"{custom.path}/{save(Run(custom, Retention())).directory}"
    checkpoint = Resumed.at(custom.files, path, known)
    checkpoint.set_metadata({})
    assert texts(checkpoint) == {"model": "weights", ".metadata.json": "{}"}
    custom.files.remove(f"{path}/model")
    if text:
        custom.files.write(f"{path}/model", text.encode())
    with pytest.raises(StorageError, match=f"model.* {problem}"):
        texts(checkpoint)


def test_a_file_that_was_replaced_on_purpose_is_accepted_as_the_error_says(custom, known):
    run = Run(custom, Retention())
    path = f"{custom.path}/{save(run, files=known).directory}"
    custom.files.write(f"{path}/model", b"mended")
    with pytest.raises(StorageError, match=r"remove the run's \.trainshed directory"):
        texts(Resumed.at(custom.files, path, run.contents.files))
    custom.files.remove(f"{custom.path}/.trainshed")
    run = Run(custom, Retention())
    assert run.contents is None
    assert texts(custom.checkpoint(run.latest.directory)) == {"model": "mended"}


def test_a_pod_without_the_whole_of_an_unstored_checkpoint_waits_for_storage(
    local, known, tmp_path
):
    (tmp_path / "hold/1").mkdir(parents=True)
    (tmp_path / "hold/1/model").write_text("weights")
    waits = []

    def wait():
        waits.append(save(Run(local, Retention()), name="late"))

    def resume():
        resumed = Resumed.at(local.files, f"{local.path}/late", known)
        resumed.use_hold(f"{tmp_path}/hold", f"{tmp_path}/staging", Unstored([], wait))
        return resumed

    checkpoint = resume()
    assert (texts(checkpoint), checkpoint.get_metadata(), waits) == ({"model": "weights"}, {}, [])
    (tmp_path / "hold/1/model").write_text("Weights")
    checkpoint = resume()
    assert (texts(checkpoint), len(waits)) == ({"model": "weights"}, 1)
    assert type(pickle.loads(pickle.dumps(checkpoint))) is Checkpoint
