"""What does the engine do with it?"""

import numpy as np
from PySide6.QtCore import QPoint
from PySide6.QtWidgets import QToolBar

from opscope.engine.kernels.simd import W
from tests.support.gestures import choose, pick, show_tab, tensor_view


def click_tool(ui, key):
    ui.click(ui.window.findChild(QToolBar).widgetForAction(ui.window.commands.actions[key]))


def types(ui):
    return [node.type for node in ui.document.shown.model.graph.sorted_nodes()]


def click_stage(ui, title, on_tick=False):
    stages = ui.window.panels["Passes"].stages
    items = map(stages.topLevelItem, range(stages.topLevelItemCount()))
    item = next(item for item in items if item.text(0).startswith(title))
    stages.scrollToItem(item)
    box = stages.visualItemRect(item)
    ui.click(stages.viewport(), QPoint(box.left() + (9 if on_tick else 90), box.center().y()))


def test_the_compiled_graph_shows_fusions_padding_and_shared_buffers(ui):
    ui.click(ui.window.welcome.samples["digits"])
    source = ui.document.snapshot.model.graph.sorted_nodes()
    ui.press("F5")
    expected = tensor_view(ui).shown.subject.array
    ui.click_node(source[1].label)
    click_tool(ui, "view.compiled")
    graph = ui.document.shown.model.graph
    fused = graph.nodes[ui.document.selection.nodes[0]]
    assert {"Conv+Relu", "Reorder", "PackWeights"} <= set(types(ui)) and "Relu" not in types(ui)
    assert fused.type == "Conv+Relu" and not ui.document.is_editable
    cards = ui.window.canvas.live_scene.scene.diagram.cards
    assert [row.name for card in cards if card.node == fused.id for row in card.rows] == ["B"]

    ui.press("F5")
    ui.click_node(graph.producer(graph.outputs[0]).label)
    np.testing.assert_allclose(tensor_view(ui).shown.subject.array, expected, atol=1e-5)
    ui.click_node(graph.producer(fused.inputs[1]).label)
    view = tensor_view(ui)
    assert view.shown.subject.padding.sum() == -12 % W * 5 * 5
    ui.click_node(fused.label)
    ui.click(view.menu_button)
    choose(ui, "Raw memory")
    assert view.shown.subject.lanes == W
    ui.click_node(graph.producer(fused.inputs[1]).label)
    assert view.shown.subject.array.shape[-1] == W

    ui.click_node(fused.label)
    memory = show_tab(ui, "Memory")
    first = memory.chosen
    plan = memory._plotted.plan
    assert first.name == fused.outputs[0] and plan.shares_with(first)
    other = max(plan.shares_with(first), key=lambda buffer: buffer.size)
    ui.click(memory.plot.viewport(), memory.plot.point_of(other))
    assert ui.document.selection.tensor == other.name
    assert ui.find(f"Shares with:{first.name}")

    ui.click_node(fused.label)
    click_tool(ui, "view.source")
    assert set(ui.document.selection.nodes) == {source[0].id, source[1].id}


def test_passes_can_be_stepped_through_and_turned_off(ui):
    ui.click(ui.window.welcome.samples["digits"])
    ui.press("Ctrl+2")
    panel = ui.window.panels["Passes"]
    click_stage(ui, "Fuse into")
    assert "Conv+Relu" in types(ui) and "Reorder" not in types(ui)
    ui.click_row(panel.rewrites, 0)
    assert ui.document.selection.nodes and "Relu" in panel.rewrites.current.rule
    click_stage(ui, "Fuse into", on_tick=True)
    assert "Relu" in types(ui) and "Conv+Relu" not in types(ui)
    click_stage(ui, "Share memory")
    assert any(rewrite.declined for rewrite in panel.rewrites.rows)
    pick(ui, panel.pipeline, "Debug pipeline")
    assert panel.stages.topLevelItemCount() == 4
    click_stage(ui, "Source")
    assert ui.document.is_editable


def test_a_broken_graph_stays_on_its_source_with_the_reason(ui):
    ui.click(ui.window.welcome.samples["digits"])
    ui.type_into(ui.find("shape:image"), "1x3x28x28")
    ui.press("Ctrl+2")
    assert ui.document.is_editable and "cannot be compiled" in ui.window.banner.text.text()
    assert ui.window.commands.actions["view.source"].isChecked()
