import pytest

from trainshed.resuming.rescue.history import BACKWARD, STEPPED, History, choose

HEARD, SAVED = STEPPED + 1, STEPPED + 2


def history(last, draws_in=None):
    """Of a rank that has come to `last`, and draws in each forward pass and before `draws_in`."""
    made = History()
    for key in ((step, stage) for step in range(1, 10) for stage in range(4)):
        if key <= last:
            draws = key[1] in (BACKWARD, draws_in)
            made = made.after(key, {"random": repr(key).encode()} if draws else {})
    return made


@pytest.mark.parametrize(
    ("died_at", "expected"),
    [
        ((6, BACKWARD), SAVED),
        ((5, HEARD), HEARD),
        ((5, STEPPED), STEPPED),
        ((5, BACKWARD), STEPPED),
    ],
)
def test_the_mark_is_the_latest_that_all_have_reached(died_at, expected):
    own, possible = history((6, BACKWARD)), [(5, STEPPED), (5, HEARD), (5, SAVED)]
    assert choose(possible, own, [own, history(died_at)]) == (5, expected)


def test_an_earlier_state_stands_in_only_if_nothing_was_drawn_since():
    own, possible = history((6, BACKWARD)), [(5, HEARD), (5, SAVED)]
    steady, drawing = history((5, STEPPED)), history((5, STEPPED), draws_in=HEARD)
    assert choose(possible, own, [own, steady]) == (5, HEARD)
    assert choose(possible, own, [own, drawing]) is None
    assert choose(possible, own, [own, steady.after_raising()]) is None
    drawn_here = history((6, BACKWARD), draws_in=HEARD)
    assert choose(possible, drawn_here, [drawn_here, steady]) is None


def test_the_state_of_another_step_never_stands_in():
    own = history((6, BACKWARD))
    assert choose([(5, STEPPED)], own, [own, history((4, SAVED))]) is None
    assert choose([], own, [own, own]) is None


def test_an_earlier_batch_of_the_step_never_stands_in():
    own, behind = (history((5, SAVED)).after((6, BACKWARD), {"passes": n}) for n in (b"2", b"1"))
    own = own.after((6, STEPPED), {})
    assert choose([(6, STEPPED)], own, [own, behind]) is None


def test_a_backward_pass_in_a_hook_leaves_nothing_stale():
    made = history((5, STEPPED)).after((6, BACKWARD), {"data": b"5"}).after((5, HEARD), {})
    assert made.after((6, BACKWARD), {"data": b"6"}).after((6, STEPPED), {}).latest["data"] == b"6"


def test_a_rank_that_is_a_step_ahead_still_knows_the_one_before():
    own, ahead = history((6, BACKWARD)), history((7, BACKWARD))
    assert choose([(5, SAVED)], own, [own, ahead]) == (5, SAVED)
    assert min(ahead.marks) == (5, BACKWARD)
