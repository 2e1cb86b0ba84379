"""Where is the first NaN?"""

import numpy as np
from PySide6.QtCore import QPoint

from tests.support.gestures import selected_labels, tensor_view


def test_the_run_halts_on_the_guilty_node_beside_its_inputs(ui):
    ui.click(ui.window.welcome.samples["planted_nan"])
    ui.click(ui.find("stop:nonfinite"), QPoint(6, 9))
    ui.press("F5")
    assert selected_labels(ui) == ["deviation"] and "deviation" in ui.window.banner.text.text()
    tensor_view(ui)
    output, source = ui.window.panels["Tensor"].board.views
    bad = np.isnan(output.shown.subject.array)
    assert (output.name, source.name) == ("deviation", "add_epsilon")
    assert bad.any() and np.array_equal(bad, source.shown.subject.array < 0)
    assert bad[output.marker] and source.marker == output.marker
    assert "= nan" in output.readout.text() and "= -" in source.readout.text()

    go_on, _ = ui.window.banner.buttons
    ui.click(go_on)
    assert ui.window.runner.report.finished  # the nodes that only pass it on do not stop
