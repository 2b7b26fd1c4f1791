import itertools
import os
import random
import shutil
import threading
import uuid

import pytest

from tests.unit.workdir.mirror.pods import Pod
from trainshed import checkpoints
from trainshed.checkpoints.arrow import ArrowFilesystem
from trainshed.checkpoints.local import LocalFilesystem
from trainshed.workdir.mirror import capture
from trainshed.workdir.store import Store


@pytest.fixture(params=["mounted", "s3"])
def storage(request, tmp_path):
    if request.param == "s3":
        return request.getfixturevalue("s3_server").uri(uuid.uuid4().hex)
    return tmp_path / "storage"


@pytest.fixture
def new_pod(tmp_path, storage):
    numbers = itertools.count()
    return lambda **options: Pod(tmp_path / f"pod-{next(numbers)}", storage, **options)


def stored(pod, directory="workdir"):
    """As a user finds it."""
    store = Store(pod.job, directory)
    return {name: store.run.files.read(store.path(name)).decode() for name in store.listing()}


def test_every_pod_of_a_later_attempt_sees_what_all_wrote(new_pod):
    image = {"train.py": "code", "old.cfg": "of the image"}
    first, second = new_pod(image=image).begin(1), new_pod(image=image).begin(1, rank=1)
    first.write({"out/model": "weights", "out/run.sh": "", "out/a b%20?#é": "odd"})
    first.write({os.fsdecode(b"out/\xff\n"): "not text"})
    (first.root / "out/run.sh").chmod(0o750)
    (first.root / "out/last").symlink_to("model")
    (first.root / "empty").mkdir()
    (first.root / "old.cfg").unlink()
    second.write({"out/rng_1": "state"})
    expected = first.contents() | {"out/rng_1": "state"}
    first.save(), second.save()

    fresh = new_pod(image=image).begin(2)
    second.begin(2, rank=1)

    assert fresh.contents() == second.contents() == expected
    was, now = ((pod.root / "out/run.sh").stat() for pod in (first, fresh))
    assert (now.st_mode, now.st_mtime_ns) == (was.st_mode, was.st_mtime_ns)
    assert stored(first)["out/model"] == "weights"
    assert "train.py" not in stored(first)


def test_a_removed_directory_takes_other_pods_files_along(new_pod):
    first, second = new_pod().begin(1), new_pod().begin(1, rank=1)
    second.write({"out/step-1/rng_1": "1", "out/step-2/rng_1": "2"})
    second.save()
    first.write({"out/step-1/model": "1", "out/step-2/model": "2"})
    first.save()
    shutil.rmtree(first.root / "out/step-1")
    first.save()

    kept = {"out/step-2/model": "2", "out/step-2/rng_1": "2"}
    assert stored(first) == kept
    first.begin(2)
    assert second.begin(2, rank=1).contents() == kept


def test_a_renamed_directory_destroys_no_other_pods_files(new_pod):
    first, second = new_pod().begin(1), new_pod().begin(1, rank=1)
    second.write({"partial/shard_1": "1"})
    second.save()
    first.write({"partial/shard_0": "0"})
    first.save()
    (first.root / "partial").rename(first.root / "whole")
    first.save()
    assert stored(first) == {"partial/shard_1": "1", "whole/shard_0": "0"}


def test_a_file_that_two_pods_write_is_kept_in_both_versions(new_pod):
    first, second = new_pod().begin(1), new_pod().begin(1, rank=1)
    first.write({"train.log": "a long log"})
    first.save()
    second.write({"train.log": "short"})
    second.save(), first.save()

    assert stored(first, "workdir-rank-0") == {"train.log": "a long log"}
    first.begin(2)
    assert first.contents() == second.begin(2, rank=1).contents() == {"train.log": "short"}


def test_what_users_add_and_remove_in_storage_holds(new_pod):
    pod = new_pod().begin(1)
    pod.write({"out/good/model": "1", "out/bad/model": "2"})
    pod.save()
    store = Store(pod.job)
    store.remove(["out/bad"])
    store.run.files.write(store.path("seed/model"), b"by hand")
    assert pod.begin(2).contents() == {"out/good/model": "1", "seed/model": "by hand"}


def test_a_programs_change_to_a_given_file_stands_until_the_user_changes_it(new_pod):
    pod = new_pod(files={"state": "0", "config": "a"}).begin(1)
    pod.write({"state": "40", "config": "tuned"})
    pod.save()
    later = new_pod(files={"state": "0", "config": "b"}, uid="later").begin(1)
    assert later.contents() == {"state": "40", "config": "b"}
    assert later.mirror.found.inherited_from == "job-uid"


def test_a_pod_that_was_given_up_changes_nothing(new_pod):
    zombie = new_pod().begin(1)
    zombie.write({"step": "1"})
    zombie.save()
    current = new_pod().begin(2)
    current.write({"step": "2"})
    current.save()

    zombie.write({"step": "old"})
    with pytest.raises(checkpoints.SupersededError):
        zombie.save()

    assert stored(current) == {"step": "2"}


def test_a_file_rewritten_during_its_upload_never_replaces_a_whole_one(new_pod, monkeypatch):
    monkeypatch.setattr(capture, "SMALL_BYTES", 0)
    pod = new_pod().begin(1)
    pod.write({"model": "first", "optimizer": "first"})
    pod.save()
    pod.write({"model": "second", "optimizer": "second"})
    read = capture.Capture.read

    def read_and_rewrite(self, size):
        pod.write({"optimizer": "half of the third"})
        return read(self, size)

    monkeypatch.setattr(capture.Capture, "read", read_and_rewrite)
    pod.look(), pod.look()
    with pytest.raises(capture.OvertakenError):
        pod.write({"optimizer": "second"}), pod.save()
    monkeypatch.undo()

    assert new_pod().begin(2).contents() == {"model": "first", "optimizer": "first"}


class KilledError(Exception):
    pass


def die_after(monkeypatch, changes):
    left, lock = [changes], threading.Lock()

    def mortal(method):
        def call(*args, **kwargs):
            with lock:
                left[0] -= 1
                if left[0] < 0:
                    raise KilledError
            return method(*args, **kwargs)

        return call

    for kind, name in itertools.product(
        (LocalFilesystem, ArrowFilesystem), ("write", "copy_in", "remove")
    ):
        monkeypatch.setattr(kind, name, mortal(getattr(kind, name)))


def work(pod, chance, suffix):
    """Write, replace and remove, and turn files into directories and back."""
    for _ in range(chance.randint(1, 6)):
        path = pod.root / "/".join(chance.choices("ab", k=chance.randint(1, 3)))
        action = chance.choice(["write", "write", "write", "remove", "link", "directory"])
        path = path.with_suffix(suffix) if action == "write" else path
        for each in [*reversed(path.relative_to(pod.root).parents[:-1])]:
            if (pod.root / each).is_symlink() or (pod.root / each).is_file():
                (pod.root / each).unlink()
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        if action == "write":
            path.write_text(str(chance.random())[: chance.choice([6, 6, 9])])
        elif action == "link":
            path.symlink_to("nowhere")
        elif action == "directory":
            path.mkdir()


def test_after_a_kill_at_any_point_the_next_attempt_has_all_of_a_save_or_none(
    new_pod, storage, monkeypatch
):
    chance, image = random.Random(13), {"a/a": "of the image"}
    attempts, outcomes = itertools.count(1), set()
    pod = new_pod(image=image).begin(next(attempts))
    # SeaweedFS sweeps emptied directories late, and then takes a file that has their name.
    rounds, suffix = (25, ".pt") if isinstance(storage, str) else (150, "")
    for _ in range(rounds):
        before = pod.contents()
        work(pod, chance, suffix)
        after = pod.contents()
        with monkeypatch.context() as patch:
            die_after(patch, chance.randint(0, 12))
            try:
                pod.save()
                before = after
                new_pod(image=image).begin(next(attempts))  # which may die too
            except KilledError:
                pass
        pod = new_pod(image=image).begin(next(attempts))
        assert pod.contents() in (before, after)
        outcomes.add(pod.contents() == after)
    assert outcomes == {True, False}


def test_a_file_that_a_user_puts_back_after_the_program_removed_it_stays(new_pod):
    pod = new_pod().begin(1)
    pod.write({"out/step-1/model": "1"})
    pod.save()
    shutil.rmtree(pod.root / "out/step-1")
    pod.save()
    store = Store(pod.job)
    store.run.files.write(store.path("out/step-1/model"), b"a backup")
    assert new_pod().begin(2).contents() == {"out/step-1/model": "a backup"}


@pytest.mark.parametrize("renames", [False, True])
def test_a_directory_that_a_pod_saved_empty_takes_no_files_along(new_pod, renames):
    first, second = new_pod().begin(1), new_pod().begin(1, rank=1)
    first.write({"out/model": "weights"})
    first.save()
    (second.root / "out").mkdir()
    second.save()
    if renames:
        second.write({"out/shard": "1"})
        (second.root / "out").rename(second.root / "whole")
    else:
        (second.root / "out").rmdir()
    second.save()
    assert new_pod().begin(2).contents()["out/model"] == "weights"


def test_a_slow_pod_does_without_what_a_quick_one_has_removed_already(new_pod):
    pod = new_pod().begin(1)
    pod.write({"scratch": "old", "model": "weights"})
    pod.save()
    (pod.begin(2).root / "scratch").unlink()
    pod.save()
    assert new_pod().begin(2, rank=1).contents() == {"model": "weights"}


def test_the_last_save_leaves_nothing_of_one_that_was_put_off(new_pod, monkeypatch):
    pod = new_pod().begin(1)
    pod.write({"partial/shard": "half"})
    monkeypatch.setattr(pod.mirror, "_is_incomplete", lambda _: True)
    pod.look(), pod.look()
    assert stored(pod) == {"partial/shard": "half"}
    shutil.rmtree(pod.root / "partial")
    pod.save()
    assert stored(pod) == {}


def test_a_restore_writes_through_no_link_and_into_no_volume(new_pod, tmp_path):
    pod = new_pod(image={"out/.keep": ""}).begin(1)
    pod.write({"out/model": "the run's", "data/part": "the run's"})
    pod.save()
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "model").write_text("not the run's")
    later = new_pod(image={"data/part": "a volume's"}, volumes=["data"])
    (later.root / "out").symlink_to(outside)

    assert later.begin(2).contents() == {"out/model": "the run's", "data/part": "a volume's"}
    assert (outside / "model").read_text() == "not the run's"
    later.save()
    assert stored(later)["data/part"] == "the run's"


def test_an_empty_directory_in_storage_gives_way_to_a_file(tmp_path):
    (tmp_path / "storage/run/workdir/model").mkdir(parents=True)
    pod = Pod(tmp_path / "pod", tmp_path / "storage").begin(1)
    pod.write({"model": "weights"})
    pod.save()
    assert stored(pod) == {"model": "weights"}
