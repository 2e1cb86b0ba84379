"""What if?"""

import numpy as np

from tests.support.gestures import tensor_view


def test_zeroing_a_channel_reruns_only_what_follows(ui):
    ui.click(ui.window.welcome.samples["digits"])
    runner, nodes = ui.window.runner, ui.document.snapshot.model.graph.sorted_nodes()
    ui.press("F5")
    ui.click_node(nodes[-2].label)
    before = tensor_view(ui).shown.subject.array

    ui.click_node(nodes[4].label)
    ui.press("F9")
    ui.press("F5")
    assert runner.report.current is nodes[4] and ui.document.marks.current == nodes[4].id
    ui.click_node(nodes[3].label)
    view, board = tensor_view(ui), ui.window.panels["Tensor"].board
    untouched = view.shown.subject.array
    ui.click(board.patch_button)
    ui.type_into(board.patch_bar.place, "2, 5")
    patched = untouched.copy()
    patched[:, [2, 5]] = 0
    assert np.array_equal(view.shown.subject.array, patched) and untouched[:, 2].any()

    ui.press("F5")
    assert runner.report.finished and runner.report.computed == len(nodes) - 4
    ui.click_node(nodes[-2].label)
    assert np.abs(tensor_view(ui).shown.subject.array - before).max() > 1e-2
