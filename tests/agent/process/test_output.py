"""Workers' output in the container's log."""

import os
import re

from hypothesis import given, settings
from hypothesis import strategies as st

from trainshed.agent.process import output


def mark(chunks):
    marker = output.LineMarker(b"> ")
    return b"".join(map(marker.feed, chunks)) + marker.finish()


def test_lines_bars_and_binary_are_marked():
    written = b"a\r\n\n\r10%\r99%\r\n\xff\x00\x0clast"
    assert mark([written]) == b"> a\n> \n> 10%\n> 99%\n> \xff\x00\x0clast\n"


@settings(derandomize=True)
@given(st.lists(st.lists(st.sampled_from(b"ab\r\n\xff"), max_size=6).map(bytes)))
def test_marking_loses_nothing_wherever_the_stream_is_cut(chunks):
    whole = b"".join(chunks)
    assert mark(chunks) == mark([whole])
    assert re.sub(rb"> |\n", b"", mark(chunks)) == re.sub(rb"[\r\n]", b"", whole)


def test_an_endless_line_is_not_held():
    marker = output.LineMarker(b"> ")
    assert len(marker.feed(b"x" * output.MAX_LINE_BYTES)) > output.MAX_LINE_BYTES


async def test_a_flood_from_several_ranks_arrives_as_whole_lines(pods):
    source = """
        import os, sys
        def main():
            for number in range(5000):
                print(os.environ["RANK"] * 200, number, file=[sys.stdout, sys.stderr][number % 2])
    """
    group = await pods.function(source, workers_per_pod=2)
    await group.succeed()
    expected = [f"[rank {rank}] {rank * 200} {number}" for rank in "01" for number in range(5000)]
    lines, reminder = group[0].log().splitlines(), "trainshed: attempt 1 goes on: ranks 0-1 of 2"
    assert sorted([line for line in lines if line != reminder][1:-1]) == sorted(expected)
    assert 5 <= lines.count(reminder) <= 10  # what is left of a rotated log still names its ranks


async def test_a_single_workers_output_is_unchanged(pods):
    group = await pods.start(command=["printf", r"a\r\377b"])
    await group.succeed()
    assert b"\na\r\xffb\n" in (group[0].root / "log").read_bytes()


async def test_a_log_that_nobody_reads_does_not_stall_the_agent(pods):
    unread, stdout = os.pipe()
    with open(unread, "rb"), open(stdout, "wb"):
        # More than the log's pipe holds, though not more than the pipes before it do as well.
        script = (
            'head -c 66000 /dev/zero; echo true > "$SHARED/.full"; cd "$SHARED"; mv .full full; yes'
        )
        group = await pods.start(command=["sh", "-c", script], stdout=stdout)
        group.order_run()
        await group.get("full")
        group.order_stop()
        await group.ended()
        group[0].operator.order("exit", 1, succeeded=True)
        assert await group[0].exit_code() == 0
