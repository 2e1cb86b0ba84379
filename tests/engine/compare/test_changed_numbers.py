"""A listed change shows the digits that changed."""

import numpy as np
from onnx.helper import make_node

from opscope.engine.compare.structure import _attribute_change, _values_change
from opscope.engine.compare.text import verdict_lines
from opscope.engine.workspace import Workspace
from tests.support.models import make_model


def test_one_number_in_two_types_does_not_read_alike():
    shown = _values_change(np.float32([1e-5]), np.float16([1e-5]))
    assert shown == "[1e-05] float32 → [1.001e-05] float16"
    assert _values_change(np.float32([1e-5]), np.float32([1e-3])) == "[1e-05] → [0.001]"


def test_long_lists_show_the_items_that_differ():
    was = tuple(range(1000, 1040))
    assert _attribute_change(was, (*was[:-1], 7)) == "[39] 1039 → 7"
    assert _attribute_change((1, 1), (2, 2)) == "[1, 1] → [2, 2]"


def test_the_printed_table_keeps_long_names_apart():
    name = "/model/stages.{}/bottleneck/residual_branch/first_layer/activation/Neg".format
    nodes = [make_node("Neg", [f"t{i}"], [f"t{i + 1}"], name(i)) for i in range(3)]
    model = make_model(nodes, {"t0": [2]}, ["t3"])
    verdict = Workspace.open(model).compare(Workspace.open(model), {"t0": np.float32([1, 2])})
    rows = [line.split()[0] for line in verdict_lines(verdict, verbose=True) if " Neg " in line]
    assert rows == [f"…stages.{i}…Neg" for i in range(3)]
