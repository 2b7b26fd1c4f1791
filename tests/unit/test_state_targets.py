"""How the benchmark with large checkpoints turns logs into figures, and those into verdicts."""

import pytest

from benchmarks.peers import steps
from benchmarks.peers.state import faults, targets
from benchmarks.peers.targets import GOODPUT, REDONE, Samples


def log_of(folder, *lines):
    """A line is a time, a process, a step, and whether that was trained."""
    text = "".join(f"{when} 1 {pid} 1 0 {step} {trained}\n" for when, pid, step, trained in lines)
    (folder / "steps.log").write_text(text)
    log = steps.StepLog(folder)
    log.read()
    return log


def missed(figures):
    verdicts = list(targets.judge({case: Samples(one) for case, one in figures.items()}))
    assert verdicts
    return [words for met, words in verdicts if not met]


@pytest.mark.parametrize("last_logged", [6, 7])
def test_a_step_whose_hooks_run_again_is_neither_the_next_nor_repeated(tmp_path, last_logged):
    log = log_of(tmp_path, (1, 10, last_logged, 1), (2, 11, 7, 0), (3, 11, 8, 1))
    resumed = log.wait_for_restart(1)
    assert (resumed.time, resumed.number, log.steps_redone(resumed)) == (3, 8, 0)


def test_only_the_attempt_before_counts_for_repeated_steps(tmp_path):
    log = log_of(tmp_path, (1, 10, 30, 1), (2, 11, 21, 1), (3, 11, 22, 1), (4, 12, 22, 1))
    assert [log.steps_redone(log.steps[index]) for index in (1, 3)] == [10, 1]


def test_a_save_and_a_restart_cost_goodput_and_rushed_steps_are_not_the_usual_ones(tmp_path):
    rushed = [(step / 100, 10, step, 1) for step in range(1, 9)]
    paced = [(1, 10, 9, 1), (2, 10, 10, 1), (5, 10, 11, 1), (6, 10, 12, 1)]
    again = [(step - 1, 11, step, 1) for step in range(11, 20)]
    taken = log_of(tmp_path, *rushed, *paced, *again).steps
    plan = faults.Plan(mib=1, step_s=1, every=10, period_s=10)
    assert faults.held_s(taken, plan) == [2]
    assert faults.goodput(taken, plan, struck=6.5) == 50


@pytest.mark.parametrize(
    ("what", "bad"),
    [
        (REDONE, [0, 0, 2]),
        (targets.READ, [0, 0, 30]),
        (targets.HELD, [1.4]),
        (targets.AFTER_KILL, [11]),
        (targets.AFTER_LOSS, [11]),
        (GOODPUT, [92.5]),  # enough, but behind a peer
    ],
)
def test_each_figure_of_a_program_can_miss_its_target(what, bad):
    good = {REDONE: [1], targets.READ: [0.1], targets.HELD: [1.2], GOODPUT: [95]}
    good |= {targets.AFTER_KILL: [9], targets.AFTER_LOSS: [9]}
    peers = {
        targets.ram("loop"): {targets.HELD: [1]},
        targets.faults("loop-torchrun"): {targets.HELD: [12], targets.AFTER_KILL: [30]},
        targets.faults("loop-dlrover"): {targets.HELD: [0.2], GOODPUT: [93]},
    }
    assert missed(peers | {targets.faults("loop"): good}) == []
    [words] = missed(peers | {targets.faults("loop"): good | {what: bad}})
    assert what in words


@pytest.mark.parametrize(
    ("what", "bad"),
    [(targets.STORED, 60), (targets.RESTORED, 60), (targets.MEMORY, 999), (targets.COPIES, 9)],
)
def test_time_may_grow_only_with_the_size_and_memory_not_at_all(what, bad):
    figures = {targets.STORED: 10, targets.RESTORED: 10, targets.MEMORY: 50, targets.COPIES: 1}
    good = {targets.at_size(one, mib): [figures[one]] for one in figures for mib in (1024, 4096)}
    assert missed({targets.sizes("workdir"): good}) == []
    [words] = missed({targets.sizes("workdir"): good | {targets.at_size(what, 4096): [bad]}})
    assert what in words


def test_small_files_are_judged_in_each_direction():
    [words] = missed({targets.small("report"): {targets.UP: [4], targets.DOWN: [6]}})
    assert targets.DOWN in words
