import pathlib

import pytest

from trainshed.protocol.job import Job
from trainshed.workdir import placement, records, tree
from trainshed.workdir.exchange import timing
from trainshed.workdir.placement import Mode
from trainshed.workdir.tree import Entry

ALL = {"out/model.pt", "out/logs/a.json", "data/big.bin", "top.json", ".hidden"}
CACHES = {"__pycache__/m.pyc", "out/.cache/x", "hf/token", "env/pyvenv.cfg", "env/lib/x.py"}


@pytest.mark.parametrize(
    ("patterns", "kept"),
    [
        (None, ALL),
        (["out"], {"out/model.pt", "out/logs/a.json"}),
        (["./out/", "!out/logs"], {"out/model.pt"}),
        (["*.json"], {"out/logs/a.json", "top.json"}),
        (["**/*.json"], {"out/logs/a.json", "top.json"}),
        (["out/*.pt", "top.json"], {"out/model.pt", "top.json"}),
        (["!data"], ALL - {"data/big.bin"}),
        (["out/.cache", "hf"], {"out/.cache/x", "hf/token"}),
    ],
)
def test_what_is_kept(tmp_path, patterns, kept):
    for name in ALL | CACHES | {"volume/x"}:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    foreign = [str(tmp_path / "volume")]
    scope = tree.Scope.of_program(tmp_path, patterns, foreign, {"HF_HOME": "hf"})
    assert tree.only_files(scope.scan()).keys() == kept


def test_credentials_in_a_home_directory_stay_out_of_storage(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".netrc").touch(), (tmp_path / "model.pt").touch()
    assert list(tree.Scope.of_program(tmp_path, None, (), {}).scan()) == ["model.pt"]


FILES = {"files": {"train.py": ""}}


@pytest.mark.parametrize(
    ("own", "fields", "mode"),
    [
        ("/scratch/work", FILES | {"storage_path": "/claim/runs"}, Mode.SHARED),
        ("/scratch/work", FILES | {"storage_path": "/claim", "keep_paths": ["out"]}, Mode.MIRROR),
        ("/scratch/work", FILES | {"storage_path": "s3://runs"}, Mode.MIRROR),
        ("/scratch/work", FILES, Mode.EPHEMERAL),
        ("/scratch/work", FILES | {"storage_path": "/not-mounted"}, Mode.EPHEMERAL),
        ("/scratch/work", FILES | {"storage_path": "/scratch/runs"}, Mode.EPHEMERAL),
        ("/app", {"storage_path": "/claim"}, Mode.MIRROR),
        ("/", {}, Mode.EPHEMERAL),
        ("/claim/code", {"storage_path": "s3://runs"}, Mode.UNMANAGED),
        ("/app", {"storage_path": "s3://runs", "keep_paths": []}, Mode.UNMANAGED),
    ],
)
def test_how_it_is_kept(own, fields, mode):
    job = Job(
        name="j", namespace="n", uid="u", run_name="r", pod_local_mounts=["/scratch"], **fields
    )
    found = placement.place(job, pathlib.Path(own), lambda: ["/", "/scratch", "/claim"])
    path = "/claim/runs/r/workdir" if mode is Mode.SHARED else own
    assert (found.mode, str(found.path)) == (mode, path)


def test_what_an_init_container_put_beside_the_files_stays_in_sight(tmp_path):
    job = Job(name="j", namespace="n", uid="u", pod_local_mounts=[], storage_path="/claim", **FILES)
    assert placement.place(job, tmp_path, lambda: ["/claim"]).path == tmp_path


def test_the_runs_uri_keeps_its_options():
    job = Job(name="j", namespace="n", uid="u", run_name="a b", storage_path="s3://b/d/?region=x")
    assert placement.run_directory(job) == "s3://b/d/a%20b?region=x"


def test_records_of_a_later_release_are_refused_and_half_written_ones_ignored():
    assert records.decode_index(b"") is records.decode_changes(b'{"version": 1, "se') is None
    with pytest.raises(records.DamagedRunError, match="version 2"):
        records.decode_index(b'{"version": 2}')


def chosen(scans, stored=None):
    """The scans, a second apart, at which a save is first taken."""
    clock = timing.Timing(stored or {}, 0)
    return next((n for n, s in enumerate(scans) if clock.choose(stored or {}, s, n)), None)


def file(megabytes=0.0, version=0):
    return Entry("file", int(megabytes * 2**20), version)


def test_a_save_waits_for_the_programs_own_to_end():
    growing = [{"a": file(100 * n)} for n in range(1, 100)]
    whole = {"a": growing[-1]["a"], "b": file()}
    assert chosen([*growing, whole, whole]) == 100


def test_a_growing_log_and_a_stream_of_files_hold_up_no_save_for_long():
    assert chosen([{"log": file(50 + n / 100), "model": file(50)} for n in range(9)]) == 1
    stream = [{f"sample-{i}": file() for i in range(n)} for n in range(1, 99)]
    assert chosen(stream) == timing.LONGEST_WAIT_S
    restless = [{"db": file(50, n), "model": file()} for n in range(999)]
    assert chosen(restless) == timing.RESTLESS_S


@pytest.mark.parametrize("patterns", [None, ["out"], ["!*.pt"]])
def test_the_adapters_files_are_always_kept_and_never_named(tmp_path, monkeypatch, patterns):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".trainshed-resume/run").mkdir(parents=True)
    (tmp_path / ".trainshed-resume/run/step.pt").touch()
    found = tree.Scope.of_program(tmp_path, patterns, (), {}).scan()
    assert list(tree.only_files(found)) == [".trainshed-resume/run/step.pt"]
    assert (tree.describe(found), tree.summarize(found)) == ("", None)
