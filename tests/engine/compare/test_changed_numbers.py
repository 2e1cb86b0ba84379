"""A listed change shows the digits that changed."""

import numpy as np

from opscope.engine.compare.structure import _attribute_change, _values_change


def test_one_number_in_two_types_does_not_read_alike():
    shown = _values_change(np.float32([1e-5]), np.float16([1e-5]))
    assert shown == "[1e-05] float32 → [1.001e-05] float16"
    assert _values_change(np.float32([1e-5]), np.float32([1e-3])) == "[1e-05] → [0.001]"


def test_long_lists_show_the_items_that_differ():
    was = tuple(range(1000, 1040))
    assert _attribute_change(was, (*was[:-1], 7)) == "[39] 1039 → 7"
    assert _attribute_change((1, 1), (2, 2)) == "[1, 1] → [2, 2]"
