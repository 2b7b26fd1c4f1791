"""On Azure, pyarrow makes an empty blob as it opens a stream, and a kill leaves that behind."""

import contextlib
import io
import itertools
import pathlib

import pytest

from tests.unit.checkpoints.helpers import contents, read_snapshot, save
from tests.unit.checkpoints.test_faults import Flaky
from trainshed.checkpoints import Retention, Storage, StorageUnwritableError, layout
from trainshed.checkpoints.commit import takeover
from trainshed.checkpoints.commit.run import Run


class Killed(BaseException):
    pass


class Blobs:
    """A flat account. Its user is killed between the two halves of write number `fatal`."""

    type_name = "abfs"

    def __init__(self, inner, fatal=None, copies_at_once=True):
        self.inner, self.fatal, self.copies_at_once = inner, fatal, copies_at_once
        self.base_fs, self.writes = self, itertools.count()

    def __getattr__(self, name):
        assert name != "move", "only an account with a hierarchical namespace can move a blob"
        return getattr(self.inner, name)

    @contextlib.contextmanager
    def open_output_stream(self, path, compression):
        self._put(path, b"")
        self._maybe_die()
        yield (stream := io.BytesIO())
        self._put(path, stream.getvalue())

    def copy_file(self, source, path):
        if not self.copies_at_once:  # the target of a pending copy is empty
            self._put(path, b"")
        self._maybe_die()
        self._put(path, self.inner.open_input_file(source).read())

    def _maybe_die(self):
        if next(self.writes) == self.fatal:
            raise Killed

    def _put(self, path, data):
        self.inner.create_dir(path.rpartition("/")[0])
        with self.inner.open_output_stream(path) as stream:
            stream.write(data)


@pytest.mark.parametrize("copies_at_once", [True, False])
def test_a_kill_in_any_write_loses_no_commit(custom, copies_at_once):
    for fatal in itertools.count():
        dying = Storage.at(str(fatal), "run", Blobs(custom.filesystem, fatal, copies_at_once))
        committed = []
        try:
            for attempt in ("a", "b"):
                run = Run(dying, Retention(1))
                for text in (f"{attempt}1", f"{attempt}2"):
                    committed.append(save(run, text, "latest", {"text": text}).metrics["text"])
            run.close(finished=True)
            break
        except Killed:
            pass
        storage = Storage.at(str(fatal), "run", Blobs(custom.filesystem))
        if committed and copies_at_once:
            assert read_snapshot(storage)["latest_checkpoint_result"]
        seen = takeover.look(storage, Retention(1)).latest
        run = Run(storage, Retention(1))
        assert run.latest == seen
        if committed:
            assert run.latest.metrics["text"] >= committed[-1]
            assert contents(storage, run.latest.directory) == {"model": run.latest.metrics["text"]}
        assert not contents(storage, layout.SCRATCH)
    assert fatal > 30


def test_an_empty_record_that_is_completed_late_stays_off_the_chain(custom, tmp_path, monkeypatch):
    storage = Storage.at("storage", "run", Blobs(custom.filesystem))
    run = Run(storage, Retention())
    save(run, name="first")
    save(run, name="late")
    record = max(pathlib.Path(tmp_path, storage.path, layout.RECORDS).iterdir())
    data = record.read_bytes()
    record.write_bytes(b"")

    def die(*_):
        raise Killed

    with monkeypatch.context() as after_the_seal:
        after_the_seal.setattr(Run, "_record", die)
        with pytest.raises(Killed):
            Run(storage, Retention())
    record.write_bytes(data)
    assert Run(storage, Retention()).latest.directory == "first"


@pytest.mark.parametrize("error", ["[ContainerNotFound] 404", "[AuthorizationFailure] 403"])
def test_a_container_that_refuses_is_named(custom, error):
    refusing = Flaky(custom.filesystem, [f"UploadFrom failed. Azure Error: {error}"])
    with pytest.raises(StorageUnwritableError, match="check the bucket and the credentials"):
        Run(Storage.at("storage", "run", refusing), Retention())
