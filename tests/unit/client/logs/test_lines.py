"""Resuming a pod's log, telling whose each line is, and merging pods."""

import datetime
import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainshed.protocol.headings import Heading, first_in
from trainshed_client.logs import lines, order

SECOND = 10**9
START = 1_800_000_000 * SECOND


def attributed(log):
    attributor = lines.Attributor("pod")
    attributor.look_ahead(log.encode())
    read = (attributor.read(START, raw) for raw in log.encode().splitlines(keepends=True))
    return [line for line in read if line]


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        (b"1970-01-01T00:00:01.000000005Z a b\n", (SECOND + 5, b"a b\n")),
        (b"1970-01-01T01:00:01.5+01:00 \n", (SECOND * 3 // 2, b"\n")),
        (b"unable to retrieve container logs for containerd://1", None),
    ],
)
def test_timestamps(raw, expected):
    assert lines.split(raw) == expected


@settings(derandomize=True, max_examples=150)
@given(
    steps=st.lists(st.sampled_from([-2, -1, 0, 0, 1, 2, SECOND // 2, 3 * SECOND]), max_size=30),
    cuts=st.lists(st.integers(0, 30), max_size=6),
)
def test_wherever_connections_break_each_line_comes_once(steps, cuts):
    log = list(enumerate(itertools.accumulate(steps, initial=START)))
    cursor, taken = lines.Cursor(), []
    for cut in [*cuts, None]:
        since = cursor.rewind()
        first = datetime.datetime.fromisoformat(since).timestamp() * SECOND if since else 0
        served = [line for line in log if line[1] >= first][:cut]
        taken += [line for line in served if cursor.is_new(line[1])]
    assert taken == log


def test_a_log_goes_on_after_rotation_took_the_last_line():
    cursor = lines.Cursor()
    assert cursor.is_new(START)
    cursor.rewind()
    assert cursor.is_new(START + 1)


def test_ranks_follow_each_attempts_heading():
    read = attributed(
        "a wrapper's banner\n"
        "trainshed: attempt 1 starts: rank 3 of 4\n"
        "[rank 0] the program's own mark\n"
        "trainshed: attempt 1 was drained\n"
        "trainshed: attempt 2 starts: ranks 0-1 of 2 in replica group 2 of 3\n"
        "[rank 1] marked\n"
        "[rank 7] a launcher's\n"
    )
    assert [(line.attempt, line.rank) for line in read] == [
        *((None, None), (1, None), (1, 3), (1, None)),
        *((2, None), (2, 5), (2, None)),
    ]
    assert [read[2].text, read[5].text] == ["[rank 0] the program's own mark", "marked"]
    assert [n for n, line in enumerate(read) if line.concerns(3)] == [1, 2, 3]
    assert [n for n, line in enumerate(read) if line.concerns(4)] == [4, 6]


def test_a_reminder_names_the_lines_before_it_and_is_not_shown():
    reminder = "trainshed: attempt 4 goes on: rank 2 of 8\n"
    read = attributed(f"before\n{reminder}part of a long line{reminder}")
    assert [(line.rank, line.text) for line in read] == [(2, "before"), (2, "part of a long line")]


@pytest.mark.parametrize(
    "heading", [Heading(1, range(1), 1), Heading(12, range(8, 16), 16, (0, 2), is_reminder=True)]
)
def test_a_heading_reads_back(heading):
    assert first_in(f"trainshed: {heading}\n".encode()) == heading


def test_lines_that_arrive_late_are_sorted_but_a_pods_own_never():
    def line(pod, second):
        time = datetime.datetime.fromtimestamp(second, datetime.UTC)
        return lines.LogLine(time=time, pod=pod, text=f"{pod}{second}")

    sorter = order.Sorter()
    for now, pod, second in ((0, "a", 5), (0, "a", 4), (0.1, "b", 1), (0.1, "b", 9)):
        sorter.add(line(pod, second), now)
    assert not list(sorter.release(0.1))
    assert [line.text for line in sorter.release(order.HOLD_S)] == ["b1", "a5", "a4"]
    assert sorter.due == 0.1 + order.HOLD_S
