"""How the scale benchmark turns times into figures, and figures into verdicts."""

import json

from benchmarks.scale import targets
from benchmarks.scale.figures import Figures


def verdicts(**stages):
    return [met for met, _ in targets.judge(stages)]


def test_a_limit_is_judged_only_in_its_own_stage():
    assert verdicts(fleet={targets.RESIDENT: 499, targets.REST_WRITES: 0}) == [True, True]
    assert verdicts(fleet={targets.RESIDENT: 501, targets.REST_WRITES: 1}) == [False, False]
    assert verdicts(tenth={targets.RESIDENT: 501}) == []


def test_a_ratio_needs_both_of_its_stages():
    assert verdicts(fleet={targets.POD_MEMORY: 12}) == []
    assert verdicts(fleet={targets.POD_MEMORY: 12}, tenth={targets.POD_MEMORY: 10}) == [True]
    assert verdicts(fleet={targets.POD_MEMORY: 14}, tenth={targets.POD_MEMORY: 10}) == [False]


def test_p99_passes_over_one_time_in_a_hundred_and_none_in_fewer(tmp_path):
    figures = Figures(tmp_path / "figures")
    figures.note_p99("hundred", [9, 2, *[1] * 98])
    figures.note_p99("fewer", [9, 2, *[1] * 97])
    assert json.loads((tmp_path / "figures").read_text()) == {"hundred": 2000, "fewer": 9000}
