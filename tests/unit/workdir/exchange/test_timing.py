import pytest

from trainshed.workdir.exchange import timing
from trainshed.workdir.tree import Entry


@pytest.mark.parametrize("scan_s", [0.001, 0.006, 0.5])
def test_checkpoints_are_saved_though_they_come_more_often_than_looks(scan_s):
    chooser, stored, saves, looks = timing.Timing({}, 0), {}, 0, 0
    now, pause_s = 0.0, timing.LOOK_INTERVAL_S
    while (now := now + pause_s) < 3600:
        scanned = {f"step-{now // 60}": Entry("file", 1 << 30)}
        if state := chooser.choose(stored, scanned, now):
            stored, saves = state, saves + 1
            chooser.note_saved(now)
        pause_s, looks = timing.next_pause(pause_s, scan_s), looks + 1
    assert saves >= 15
    assert looks * scan_s <= 1.05 * 3600 * timing.LOOK_SHARE
