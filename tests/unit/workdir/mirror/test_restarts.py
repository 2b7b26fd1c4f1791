"""Restarts from the pods' own copies, over real connections."""

import contextlib
import itertools
import os
import random
import shutil
import threading

import pytest

from tests.unit.workdir.mirror import pods as group
from tests.unit.workdir.mirror.pods import KEY, Pod
from tests.unit.workdir.mirror.test_sync import KilledError, die_after, stored
from trainshed.protocol.job import ALTERED_NS
from trainshed.workdir import levels, tree
from trainshed.workdir.exchange import keeping, restoring, shelf, wire
from trainshed.workdir.exchange.directory import COPY_LOST
from trainshed.workdir.mirror import download, sync
from trainshed.workdir.store import Store


@pytest.fixture
def new_pod(tmp_path, monkeypatch):
    """A keeper pulls only when the test says so."""
    monkeypatch.setattr(keeping, "_FIRST_PAUSE_S", 3600)
    monkeypatch.setattr(sync, "TAKEOVER_PATIENCE_S", 0)
    monkeypatch.setattr(shelf, "LEAST_FREE_SHARE", 0)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    made = []

    def make():
        made.append(Pod(tmp_path / f"pod-{len(made)}", tmp_path / "storage").listen())
        return made[-1]

    yield make
    for pod in made:
        pod.lose()
        pod.exchange.close()


@pytest.fixture
def no_downloads(monkeypatch):
    monkeypatch.setattr(download, "fetch", lambda *arguments: pytest.fail(str(arguments)))


def pull(keeper, ward, *, as_spare=False, files=None):
    """It is cut short after so many `files`."""
    counts = itertools.count()
    with contextlib.closing(wire.Client(KEY, "work", lambda: None)) as client:
        told, fetch = client.ask(ward.peer, after=None, everything=as_spare), client.fetch
        client.fetch = lambda *arguments: next(counts) != files and fetch(*arguments)
        obstacle = keeper.exchange._keeper._pull(client, ward.peer, told, threading.Event())
    keeper.exchange._keeper.prune()
    return obstacle


def copies(pod):
    return sorted(path.read_text() for path in pod.root.parent.glob(f"{pod.root.name}-copies/*/*"))


def checkpoint(pods, number):
    """As an adapter makes it: all write, all announce, and only then do the older ones go."""
    for rank, pod in enumerate(pods):
        pod.write({f"step-{number}/{rank}": f"{number} of {rank}", f"latest-{rank}": str(number)})
    for pod in pods:
        pod.mirror.level += 1
        for older in set(pod.root.glob("step-*")) - {pod.root / f"step-{number}"}:
            shutil.rmtree(older)


def tally(pods):
    for pod in pods:
        pod.spans += filter(None, [pod.mirror.stored_span])
    for pod in pods:
        pod.mirror.common_level = levels.common([one.spans for one in pods])


def newest_whole(pod, size):
    files = pod.contents()
    numbers = {int(name.split("/")[0][5:]) for name in files if name.startswith("step-")}
    whole = (n for n in numbers if all(f"step-{n}/{rank}" in files for rank in range(size)))
    return max(whole, default=0)


def test_a_restart_takes_unstored_files_from_the_pods_and_then_stores_them(new_pod, no_downloads):
    pods = group.start([new_pod() for _ in range(5)], 1)
    pods[1].write({"old": "stored"})
    pods[1].save()
    pods[3].write({"rescue/state": "x" * (2 * wire.FRAME_BYTES)})
    pods[3].note()

    group.start(pods, 2)

    expected = {"old": "stored", "rescue/state": "x" * (2 * wire.FRAME_BYTES)}
    assert [pod.contents() for pod in pods] == [expected] * 5
    assert [pod for pod in pods if not pod.mirror.stored_span] == [pods[3]]
    pods[3].save()
    assert stored(pods[0]) == expected


def test_a_keeper_has_its_wards_last_whole_save(new_pod, no_downloads):
    keeper, ward = group.start([new_pod(), new_pod()], 1)
    ward.write({"a": "first a", "b": "first b"})
    ward.note(), pull(keeper, ward)
    ward.write({"a": "second a", "b": "second b"})
    ward.note(), pull(keeper, ward, files=1)
    ward.lose()

    pods = group.start([keeper, new_pod()], 2)

    assert [pod.contents() for pod in pods] == [{"a": "first a", "b": "first b"}] * 2
    keeper.exchange._keeper.prune()
    assert copies(keeper) == []


def test_a_spare_has_all_that_its_teacher_has_or_keeps(new_pod, no_downloads):
    first, second = group.start([new_pod(), new_pod()], 1)
    first.write({"model": "rank 0's"}), second.write({"random": "rank 1's"})
    first.note(), second.note(), pull(second, first)
    pull(spare := new_pod(), second, as_spare=True)
    assert copies(spare) == ["rank 0's", "rank 1's"]
    first.lose()
    made = group.plan([spare, second], 2)
    second.lose()

    assert group.restore([spare, second], 2, made) == [None, None]
    assert spare.contents() == {"model": "rank 0's", "random": "rank 1's"}


def test_a_log_that_has_grown_is_copied_as_it_was_and_a_rewritten_file_is_not(new_pod):
    keeper, ward = group.start([new_pod(), new_pod()], 1)
    ward.write({"log": "one", "state": "{1}"})
    ward.mirror.look(), ward.mirror.look()
    ward.write({"log": "one two", "state": "{22}"})
    pull(keeper, ward)
    assert copies(keeper) == ["one"]


def test_only_the_runs_files_are_served(new_pod, tmp_path):
    [pod] = group.start([new_pod()], 1)
    pod.write({"kept": "1", ".cache/token": "2", "../outside": "3"})
    pod.note()
    with contextlib.closing(wire.Client(KEY, "work", lambda: None)) as client:
        for path in ("kept", ".cache/token", "../outside"):
            version = path, tree.Entry.of_file((pod.root / path).stat()).portable()
            assert client.fetch(pod.peer, version, str(tmp_path / "got")) == (path == "kept")


def test_no_copy_is_made_near_the_pods_limit(new_pod):
    keeper, ward = group.start([new_pod(), new_pod()], 1)
    keeper.room._limit = 20
    ward.write({"a": "small"})
    ward.note()
    assert not pull(keeper, ward)
    ward.write({"b": "too large now"})
    ward.note()
    assert "limit on disk space" in pull(keeper, ward)
    assert copies(keeper) == []


def test_an_older_checkpoint_stays_until_every_pod_has_stored_the_newer(new_pod):
    pods = group.start([new_pod(), new_pod()], 1)
    checkpoint(pods, 1)
    pods[0].save(), pods[1].save(), tally(pods)
    checkpoint(pods, 2)
    pods[1].save(), tally(pods), pods[1].save()
    assert {"step-1/0", "step-1/1", "step-2/1"} <= stored(pods[0]).keys()

    pods[0].save(), tally(pods), pods[0].save(), pods[1].save()
    assert stored(pods[0]).keys() == {"step-2/0", "step-2/1", "latest-0", "latest-1"}


def test_a_checkpoint_that_one_pod_has_skipped_displaces_none(new_pod):
    pods = group.start([new_pod(), new_pod()], 1)
    checkpoint(pods, 1)
    pods[0].save(), pods[1].save(), tally(pods)
    checkpoint(pods, 2)
    pods[1].save()
    checkpoint(pods, 3)
    pods[0].save(), tally(pods), pods[0].save()
    assert newest_whole(new_pod().begin(2), 2) == 1


def test_a_directory_removed_just_before_a_restart_takes_other_pods_files_along(new_pod):
    pods = group.start([new_pod(), new_pod()], 1)
    pods[1].write({"old/rng": "1"}), pods[0].write({"old/model": "1"})
    pods[0].save(), pods[1].save(), pods[0].note()
    shutil.rmtree(pods[0].root / "old")
    pods[0].note()
    assert [pod.contents() for pod in group.start(pods, 2)] == [{}, {}]
    pods[0].save()
    assert stored(pods[0]) == {}


@pytest.mark.parametrize("takes_over", [False, True])
def test_a_pod_that_a_failed_restart_has_fenced_still_stores_its_files(new_pod, takes_over):
    leader, other = group.start([new_pod(), new_pod()], 1)
    other.write({"model": "weights"})
    other.note()
    if takes_over:
        group.plan([leader, other], 2)
    else:
        leader.mirror.claim(leader.config(2, 0, 2))
    other.mirror.latest_attempt = 2
    other.mirror.save(finished=False)
    assert new_pod().begin(3).contents() == {"model": "weights"}


def test_a_pod_whose_rank_changes_keeps_its_files_until_the_attempt_begins(new_pod):
    author, other = group.start([new_pod(), new_pod()], 1)
    author.write({"model": "weights"})
    author.note()
    made = group.plan([other, author], 2)
    other.lose()
    assert not any(group.restore([other, author], 2, made))
    author.mirror.save(finished=False)
    assert stored(author) == {"model": "weights"}


def test_neither_an_idle_link_nor_the_pods_own_disk_is_blamed_on_the_peer(new_pod, tmp_path):
    [pod] = group.start([new_pod()], 1)
    pod.write({"model": "weights"})
    pod.note()
    [version] = pod.exchange.journal.latest[0].versions()
    with contextlib.closing(wire.Client(KEY, "work", lambda: None)) as client:
        with pytest.raises(OSError, match="No such file"):
            client.fetch(pod.peer, version, str(tmp_path / "no/such"))
        client._link(pod.peer).send({})  # the peer hangs up at this too
        assert client.fetch(pod.peer, version, str(tmp_path / "got"))


def test_a_file_that_differs_from_its_checksum_is_marked(new_pod):
    [pod] = group.start([new_pod()], 1)
    pod.write({"model": "weights", "sound": "as it was"})
    pod.save()
    store = Store(pod.job)
    store.run.files.write(store.path("model"), b"WEIGHTS")

    for attempt in (2, 3):
        [later] = group.start([new_pod()], attempt)
        assert later.contents() == {"model": "WEIGHTS", "sound": "as it was"}
        times = [(later.root / name).stat().st_mtime_ns for name in ("model", "sound")]
        assert times[0] == ALTERED_NS != times[1]
        assert later.mirror.found.warning.endswith(": model")


def test_no_pod_serves_more_than_two_others():
    parents = [restoring.route(pod, 5, 100)[0] for pod in range(100) if pod != 5]
    assert max(map(parents.count, parents)) == 2
    assert all(restoring.route(pod, 5, 100)[-1] == 5 for pod in range(100) if pod != 5)


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 3))))
def test_whatever_is_lost_an_attempt_starts_whole_and_with_all_that_was_durable(
    new_pod, monkeypatch, seed
):
    chance, size = random.Random(seed), 3
    attempts, numbers, durable, newest = itertools.count(1), itertools.count(1), 0, 0
    pods = group.start([new_pod() for _ in range(size)], next(attempts))

    def store(pod):
        with monkeypatch.context() as patch, contextlib.suppress(KilledError):
            die_after(patch, chance.choice([100, chance.randint(0, 6)]))
            pod.mirror.save(finished=False)

    def replaced():
        kept = [pod if pod.is_up else new_pod() for pod in pods]
        return chance.sample(kept, size) if chance.random() < 0.2 else kept

    for _ in range(15):
        announced = [newest]
        for _ in range(chance.randint(0, 20)):
            rank, action = chance.randrange(size), chance.choice("cnnsssspp")
            if action == "c":
                announced.append(next(numbers))
                checkpoint(pods, announced[-1])
            elif action == "p":
                pull(pods[(rank + 1) % size], pods[rank], files=chance.choice([None, None, 0, 1]))
            else:
                pods[rank].note()
            if action == "s":
                store(pods[rank]), tally(pods)
                if (level := pods[0].mirror.common_level) >= 0:
                    durable = max(durable, announced[level])

        lost = chance.sample(pods, chance.choice([0, 0, 1, 1, 2, 3]))
        for pod in pods:
            pod.lose() if pod in lost else pod.mirror.look(is_last=True)
        while True:
            pods, attempt = replaced(), next(attempts)
            made = group.plan(pods, attempt)
            if is_cut_short := chance.random() < 0.25:
                lost.append(chance.choice(pods))
                lost[-1].lose()
            errors = group.restore(pods, attempt, made)
            if not is_cut_short:
                break
            assert all(error.reason == COPY_LOST for error in errors if error)
            for pod in pods:
                if pod.is_up and chance.random() < 0.5:
                    store(pod)
        assert not any(errors)
        for pod in pods:
            pod.spans = []
            pod.mirror.begin()

        files, newest = pods[0].contents(), newest_whole(pods[0], size)
        assert all(pod.contents() == files for pod in pods)
        assert newest >= (durable if lost else announced[-1])
        for name, text in files.items():
            if name.startswith("latest-"):
                assert f"step-{text}/{name[-1]}" in files
            elif text:
                assert text == name[5:].replace("/", " of ")
                assert int(text.split()[0]) <= int(files[f"latest-{name[-1]}"])
        assert not any(pod.mirror.found.warning for pod in pods)
