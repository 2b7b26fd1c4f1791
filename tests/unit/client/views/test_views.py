"""What the commands show."""

import datetime
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainshed_client import ClusterError, Job, LogLine, text
from trainshed_client.cli import following
from trainshed_client.stacks import Stack
from trainshed_client.views import details, live, output, plot, summary
from trainshed_operator.controller.core import imposed_limits
from trainshed_operator.controller.core.observation import Pod, Stage

NOW = datetime.datetime(2030, 5, 1, 12, tzinfo=datetime.UTC)
HOSTILE = "[/red]\x1b]0;title\x07\x9b2J\n"


def ago(seconds):
    return (NOW - datetime.timedelta(seconds=seconds)).isoformat()


def job(**status):
    metadata = {"name": "bert", "namespace": "nlp", "uid": "1", "creationTimestamp": ago(7300)}
    spec = {
        "command": ["python", "train.py", "a b"],
        "scalingConfig": {"minWorkers": 2, "maxWorkers": 8},
        "runConfig": {"failureConfig": {"maxFailures": 3}},
    }
    return Job({"metadata": metadata, "spec": spec, "status": status})


def running(said="out of memory"):
    return job(
        state="Running",
        message="4 workers are training.",
        workers=4,
        attempt=12,
        reports=30,
        metrics={"epoch": "3", "epochs": "12", "val_loss": "0.123456789", "note": said},
        startTime=ago(7200),
        failures={"worker": 1},
        restarts={"Exception": 1},
        lastFailure={"reason": "Exception", "message": f"Traceback\n  {said}", "rank": 0},
        checkpoint={"path": "/runs/c3", "time": ago(90), "metrics": {"epoch": "3"}},
        goodput={"productiveSeconds": 3000, "elapsedSeconds": 3600, "time": ago(3600), "rate": 1},
        history=[
            {"attempt": 1, "workers": 2, "startTime": ago(7200), "endTime": ago(7000)}
            | {"reason": "Exception", "message": said},
            {"attempt": 12, "workers": 4, "startTime": ago(60)},
        ],
    )


def pod(slot, **status):
    labels = {"trainshed.dev/slot": str(slot)}
    metadata = {"name": f"bert-{slot}", "labels": labels, "creationTimestamp": ago(5)}
    return {
        "metadata": metadata,
        "spec": {"nodeName": "n"},
        "status": status or {"phase": "Running"},
    }


def test_describe():
    assert "\n".join(details.describe(running(), [pod(10), pod(2)], NOW)) == (
        """\
Name:        bert
Namespace:   nlp
State:       Running: 4 workers are training.
Program:     python train.py 'a b'
Workers:     4 (of 2-8)
Time:        created 2h1m ago, started 2h ago
Failures:    1 worker failure (maxFailures 3)
Goodput:     91.7% of 2h
Progress:    report 30: epoch=3  epochs=12  val_loss=0.12346  note=out of memory
Checkpoint:  /runs/c3 (1m30s ago; epoch=3)

Last failure:
  Exception (rank 0)
    Traceback
      out of memory

Attempts:
  ATTEMPT   WORKERS   STARTED           LASTED   ENDED       MESSAGE
  1         2         May 01 10:00:00   3m20s    Exception   out of memory
  ...
  12        4         May 01 11:59:00   1m       not yet

Pods:
  POD       SLOT   NODE   AGE   STATUS
  bert-2    2      n      5s    Running
  bert-10   10     n      5s    Running"""
    )


def test_every_view_shows_how_far_a_framework_has_come():
    training = job(
        state="Running",
        metrics={"loss": "0.25"},
        loss="0.25",
        progress={"step": 40, "totalSteps": 160, "estimatedEndTime": ago(-3900)},
        standby={"message": "Restarts are cold because memory is short"},
        warnings=["Lightning 9 is untested"],
    )
    view = live.ViewState(training, plot.Curve())
    view.note(training)
    assert (view.curve.unit, view.curve.points) == ("step", [(40, 0.25)])
    screen = [line for line, _ in live.screen(view, NOW, 100, 24)]
    for lines in (details.describe(training, [], NOW), screen):
        for said in ("step 40 of 160: loss=0.25", "in about 1h5m, at May 01 13:05:00"):
            assert said in "\n".join(lines)
        assert sum("memory is short" in line or "9 is untested" in line for line in lines) == 2
    row = dict(zip(*map(str.split, summary.table([training], NOW)), strict=True))
    assert (row["STEP"], row["LOSS"], row["ETA"]) == ("40/160", "0.25", "1h5m")


def test_a_program_that_was_never_found_has_no_goodput():
    status = running().raw_status | {"reports": 0}
    assert details.goodput(job(**status), NOW)
    assert not details.goodput(job(**status | {"reason": "EntrypointNotFound"}), NOW)


def test_a_job_that_no_operator_has_seen_says_so_in_every_view():
    unseen = job(observedGeneration=-1)
    screen = [line for line, _ in live.screen(live.ViewState(unseen, plot.Curve()), NOW, 100, 24)]
    for lines in (details.describe(unseen, [], NOW), summary.table([unseen], NOW), screen):
        assert any("Waiting for the operator" in line for line in lines)


def test_a_job_whose_spec_cannot_be_read_still_says_why_it_ended():
    refused = job(state="Errored", reason="InvalidSpec", message="it is nested too deeply")
    refused.manifest["spec"]["trainLoopConfig"] = json.loads('{"a":' * 120 + "1" + "}" * 120)
    with pytest.raises(ClusterError, match=r"spec\.trainLoopConfig"):
        _ = refused.spec
    screen = [line for line, _ in live.screen(live.ViewState(refused, plot.Curve()), NOW, 100, 24)]
    for lines in (details.describe(refused, [], NOW), screen):
        assert any("nested too deeply" in line for line in lines)


def test_a_status_from_a_newer_operator_is_a_clear_error():
    with pytest.raises(ClusterError, match=r"status\.state of job bert .* may be older"):
        details.describe(job(state="Hibernating"), [], NOW)


def test_among_many_pods_the_unwell_are_shown():
    waiting = {"name": "trainer", "state": {"waiting": {"reason": "ErrImagePull", "message": "no"}}}
    lines = details.pod_table([*map(pod, range(99)), pod(99, containerStatuses=[waiting])], NOW, 2)
    assert lines[1].endswith("ErrImagePull: no")
    assert lines[3:] == ["and 98 more"]


def test_a_reason_is_given_once():
    waiting = [pod(slot, reason="Unschedulable", message="no room") for slot in range(2)]
    assert [line.split(": ")[1] for line in details.pod_table(waiting, NOW, 9)[1:]] == [
        "no room",
        "as above",
    ]
    assert summary.headline(job(state="Restarting", message="Restarting: x")) == "Restarting: x"


def test_a_running_table_gains_aligned_rows_only_for_changes():
    table, later = summary.RunningTable(), NOW + datetime.timedelta(hours=1)
    assert table.more([], NOW) == []
    heads, first = table.more([job(state="Running", message="one")], NOW)
    assert table.more([job(state="Running", message="one")], later) == []
    (second,) = table.more([job(state="ShuttingDown", message="two")], later)
    assert heads.index("MESSAGE") == first.index("one") == second.index("two")


def test_no_control_character_reaches_the_terminal():
    view = live.ViewState(running(HOSTILE), plot.Curve())
    lines = [
        *details.describe(view.job, [pod(0, reason="Evicted", message=HOSTILE)], NOW),
        *summary.table([view.job], NOW, wide=True),
        *(line for line, _ in live.screen(view, NOW, 200, 50)),
        *output.stacks([Stack(rank=0, pod="p", pid=1, text=HOSTILE, note=HOSTILE)]),
    ]
    assert all(line.isprintable() for line in lines)
    assert r"[/red]\x1b]0;title\x07\x9b2J" in "".join(lines)


def test_a_log_line_keeps_only_its_colours_on_a_terminal_and_all_in_a_pipe():
    said = "10%\r\x1b[K\x1b[31m99%\x1b]0;x\x07\r"
    line = LogLine(time=NOW, pod="p", text=said, rank=3, ranks=range(2, 4))
    shown = output.log_line(line, prefix=True, timestamps=False, terminal=True)
    assert shown == "[rank 3] \x1b[31m99%\\x1b]0;x\\x07\x1b[0m"
    piped = output.log_line(line, prefix=False, timestamps=True, terminal=False)
    assert piped == f"2030-05-01T12:00:00.000000Z {said}"


def test_ranks_in_the_same_place_are_shown_once():
    stacks = [
        Stack(rank=rank, pod=f"p{rank}", pid=1, text="load" if rank == 2 else "barrier", note="")
        for rank in range(4)
    ]
    expected = ["ranks 0-1, 3 (3 pods)", "  barrier", "", "rank 2 (pod p2)", "  load"]
    assert output.stacks(stacks) == expected


@pytest.mark.parametrize(
    ("seconds", "shown"), [(-3, "0s"), (59.9, "59s"), (3605, "1h"), (90061, "1d1h")]
)
def test_durations(seconds, shown):
    assert text.duration(seconds) == shown


def test_the_curve_picks_the_loss_and_forgets_what_a_restart_undid():
    curve = plot.Curve()
    for report, loss in ((1, "9"), (2, "nan"), (3, "7"), (4, "inf"), (5, "5"), (3, "8")):
        curve.note(report, {"epoch": "1", "accuracy": "0.5", "train/Loss": loss})
    assert (curve.name, curve.points) == ("train/Loss", [(1, 9), (3, 8)])


def test_a_falling_line():
    assert plot.draw([(10, 2.0), (20, 1.0)], 17, 3) == [
        "2 │⠉⠒⠒⠤⠤⣀⣀",
        "1 │       ⠉⠉⠒⠒⠤⠤⣀",
        "   report 10   20",
    ]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.floats(), max_size=8), st.integers(10, 200), st.integers(1, 60), st.integers(0, 40)
)
def test_the_screen_fits_any_terminal_whatever_the_loss(losses, width, height, pods):
    view = live.ViewState(running(), plot.Curve(), [*map(pod, range(pods))])
    for report, loss in enumerate(losses):
        view.curve.note(report, {"loss": str(loss)})
    lines = live.screen(view, NOW, width, height)
    assert lines[0] == ("nlp/bert  Running", "bold green")
    assert len(lines) <= height
    assert all(len(line) <= width for line, style in lines if style == "cyan")


def test_an_ordinary_terminal_shows_progress_the_plot_restarts_and_pods():
    view = live.ViewState(running(), plot.Curve(), [pod(0), pod(1)])
    view.note(view.job)
    assert "cyan" not in dict(live.screen(view, NOW, 80, 23)).values()  # one point is no plot
    view.curve.note(31, {"val_loss": "0.1"})
    shown = "\n".join(line for line, _ in live.screen(view, NOW, 80, 23))
    for part in ("░ epoch 3 of 12", "val_loss\n", "1 (Exception)", "ago: out of", "bert-1 "):
        assert part in shown


def with_files(**changes):
    status = running().raw_status | {"runPath": "pvc://runs/a"} | changes
    status["history"][-1]["resumedFrom"] = "pvc://runs/a/c2"
    return job(**status)


@pytest.mark.parametrize(
    ("written", "default", "taken"),
    [
        ("s3://own", None, "s3://own"),
        ("default", "pvc://runs", "pvc://runs"),
        (None, "pvc://runs", "pvc://runs"),
        (None, None, None),
        ("none", None, None),
    ],
)
def test_a_jobs_storage_is_its_own_or_the_default_that_it_took(written, default, taken):
    shown = job(controller={"defaultStorage": default})
    shown.raw_spec["runConfig"]["storagePath"] = written
    assert shown.storage_path == taken


def test_where_the_files_are_is_described_and_said_at_the_end(capsys):
    shown = with_files(state="Finished", workDirPath="pvc://runs/a/workdir")
    assert "Files:       pvc://runs/a/workdir" in details.describe(shown, [], NOW)
    following.print_outcome(shown)
    assert capsys.readouterr().err == "Files: pvc://runs/a/workdir\n"


def test_files_at_risk_and_what_was_resumed_are_in_every_view():
    shown = with_files(
        unsavedFiles={"count": 3, "size": 3 << 20, "paths": ["out/model.pt", HOSTILE]},
        lostFiles={"count": 1, "size": 5, "paths": ["out/old.pt"]},
    )
    told = []
    printer = following.StatusPrinter(told.append)
    printer.update(shown)
    printer.update(shown)
    screen = [line for line, _ in live.screen(live.ViewState(shown, plot.Curve()), NOW, 200, 40)]
    for lines in (details.describe(shown, [], NOW), screen, told):
        page = "\n".join(lines)
        assert page.count("3 files, 3.0 MiB (out/model.pt, ") == 1
        assert ", ...); only in the pods" in page
        assert "1 file, 5 bytes (out/old.pt)" in page
        assert " c2 " in page or "attempt 12, from pvc://runs/a/c2" in page
        assert "\x1b" not in page


@pytest.mark.parametrize(
    ("state", "spec"), [("Running", {"suspend": True}), ("Suspended", {}), ("Restarting", {})]
)
def test_a_resumption_is_not_told_once_its_attempt_is_stopping(state, spec):
    stopping, told = with_files(state=state), []
    stopping.raw_spec.update(spec)
    printer = following.StatusPrinter(told.append)
    printer.update(stopping)
    printer.update(stopping)
    assert not any("Resumed" in line for line in told)
    again = with_files()
    again.raw_status["history"][-1]["attempt"] = 13
    printer.update(again)
    assert told[-1].endswith("Resumed: attempt 13, from pvc://runs/a/c2")


def test_a_limit_that_the_job_never_set_is_told_once_to_whoever_follows_it():
    limits = (("memory", "256Mi"),)
    pod = Pod(name="p", uid="p", stage=Stage.RUNNING, since=NOW, imposed_limits=limits)
    limited, told = with_files(warnings=[imposed_limits.warn(pod)]), []
    printer = following.StatusPrinter(told.append)
    printer.update(limited)
    printer.update(limited)
    assert "\n".join(told).count("are killed at 256Mi") == 1
