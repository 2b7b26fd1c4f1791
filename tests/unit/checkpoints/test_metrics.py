import dataclasses
import decimal
import json
import math
import pathlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainshed.checkpoints import Status
from trainshed.checkpoints.metrics import json_safe


class Unprintable:
    def __repr__(self):
        raise RuntimeError

    def tolist(self):
        raise RuntimeError


Point = dataclasses.make_dataclass("Point", ["x"])


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ([np.float32(0.5), np.float64(1), np.int8(3), np.bool_(True)], [0.5, 1.0, 3, True]),
        ([np.float32("nan"), -math.inf, np.longdouble(2)], [math.nan, -math.inf, 2.0]),
        ([np.eye(2), np.array(4), np.str_("a")], [[[1.0, 0.0], [0.0, 1.0]], 4, "a"]),
        (np.zeros((2000, 1000), bool), "<ndarray of shape (2000, 1000)>"),
        ({np.int64(1): {2}, None: (3,), (4, 5): 6}, {"1": [2], "None": [3], "(4, 5)": 6}),
        ([Point(decimal.Decimal("1.5")), pathlib.Path("/a")], [{"x": 1.5}, "/a"]),
        ([Status.VALIDATED, b"\xff", 1j], ["VALIDATED", "b'\\xff'", "1j"]),
        ([10**5000, Unprintable()], [math.inf, "<Unprintable>"]),
        ("x" * 5_000_000, "x" * 5_000_000),
    ],
    ids=range(9),
)
def test_values_become_plain(value, expected):
    assert json.dumps(json_safe(value)) == json.dumps(expected)


def test_cycles_and_depth_are_cut_but_repeats_are_not():
    shared = [1]
    cycle = {"a": shared, "b": shared}
    cycle["self"] = cycle
    assert json_safe(cycle) == {"a": [1], "b": [1], "self": "<circular reference>"}
    deep = []
    for _ in range(5000):
        deep = [deep]
    assert "<nested too deeply>" in json.dumps(json_safe(deep))


SCALARS = st.none() | st.floats() | st.integers() | st.text() | st.binary() | st.dates()


@settings(derandomize=True, deadline=None, database=None)
@given(st.recursive(SCALARS, lambda s: st.lists(s) | st.dictionaries(SCALARS, s), max_leaves=10))
def test_storing_and_loading_changes_nothing(value):
    plain = json_safe(value)
    assert repr(json.loads(json.dumps(plain))) == repr(plain)
