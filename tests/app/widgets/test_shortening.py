"""Shortened names stay apart, and numbers stay whole."""

import random
import re

import numpy as np
import pytest
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest

from opscope.app.viewer.arrangement import Tiling, suited
from opscope.app.viewer.tables import Numbers
from opscope.app.widgets.basic import label
from opscope.app.widgets.table import Column, Table, figure
from opscope.engine.graph.shortening import Shortener, cut

RESNET = [
    f"/model/resnet/encoder/stages.{stage}/layers.{block}/layer/layer.{layer}/{end}"
    for stage in range(4)
    for block in range(3)
    for layer in range(3)
    for end in ("convolution/Conv", "activation/Relu")
]
KERAS = [
    f"StatefulPartitionedCall/mobilenetv2_1.00_224/block_{block}_{part}_BN/FusedBatchNormV3:0"
    for block in range(1, 17)
    for part in ("expand", "depthwise", "project")
]


def within(count):
    return lambda text: len(text) <= count


@pytest.mark.parametrize("names", [RESNET, KERAS])
@pytest.mark.parametrize("room", [26, 34, 60])
def test_names_that_share_both_ends_stay_apart(names, room):
    shortener = Shortener(names)
    shown = [shortener.fit(name, within(room)) for name in names]
    assert len(set(shown)) == len(names) and max(map(len, shown)) <= room


def test_what_is_shared_goes_first():
    assert Shortener(RESNET).fit(RESNET[26], within(32)) == "…stages.1/layers.1…layer.1…Conv"
    assert Shortener(KERAS).fit(KERAS[4], within(20)) == "…block_2_depthwise…"
    assert Shortener(KERAS).fit(KERAS[4], within(100)) == KERAS[4]
    assert Shortener(KERAS).fit(KERAS[4], within(75)) == "…block_2_depthwise_BN/FusedBatchNormV3:0"
    sentence = f"'{RESNET[26]}' expected 1024 channels"
    shown = Shortener([sentence, *RESNET]).fit(sentence, within(58))
    assert shown == "'…stages.1/layers.1…layer.1…Conv' expected 1024 channels"


def test_no_form_of_a_name_is_a_form_of_another():
    pick, words = random.Random(0), ["encoder", "encoding", "layer.1", "layer.12", "q_proj", "Add"]
    for _ in range(40):
        names = {"/".join(pick.choices(words, k=pick.randint(1, 5))) for _ in range(30)}
        shortener, owners = Shortener(names), {}
        for name in names:
            for form in shortener.forms(name):
                assert owners.setdefault(form, name) == name


@pytest.mark.parametrize("keep_end", [True, False])
def test_a_number_is_whole_or_absent(keep_end):
    text, number = "eps: [1.25e-05, -4.0779327e-07] → [1,024, 65504]", r"-?\d[\d.,e-]*\d|\d"
    for room in range(1, len(text)):
        shown = cut(text, within(room), keep_end)
        assert len(shown) <= room
        assert set(re.findall(number, shown)) <= set(re.findall(number, text))


def test_a_number_in_a_name_is_seen_to_end():
    names = [f"net/LAYER_{i}/FusedBatchNormV3" for i in range(20)]
    assert Shortener(names).fit(names[1], within(12)) == "…LAYER_1/…"


def test_a_cell_with_only_an_icon_gets_no_ellipsis():
    assert Shortener([]).fit("", within(-1)) == ""


def test_a_list_loses_whole_items():
    assert cut("= [-10309, 33272, 39818, 49862]", within(24)) == "= [-10309, 33272, …]"


def test_a_label_is_shortened_and_never_cut_by_its_edge(qtbot):
    line, words = label("off by 4.0779327e-07 in the end"), label(f"in {'wide_' * 9}7", wrap=True)
    for widget in (line, words):
        qtbot.addWidget(widget)
        assert widget.fitted() == widget.text()  # a new window is 640 wide
        widget.resize(line.fontMetrics().horizontalAdvance("off by 4.0779327"), 60)
        widget.grab()
    assert line.fitted() == "off by …"
    assert words.fitted().startswith("in wide") and words.fitted().endswith("_7")
    assert len(words.fitted()) < 25


@pytest.mark.parametrize("width", [300, 345, 470])
def test_the_edge_of_the_numbers_view_cuts_no_number(qtbot, width):
    array, view = np.full((40, 40), 4.0779327e-07, np.float32), Numbers()
    qtbot.addWidget(view)
    view.resize(width, 200)
    view.show()
    view.show_tiling(Tiling(array, suited(array.shape)), (), ())
    for _ in range(3):
        QTest.keyClick(view, Qt.Key.Key_Right)
        qtbot.wait(10)
        assert view.columnWidth(0) > view.fontMetrics().horizontalAdvance("4.0779327e-07")
        assert view.viewport().width() % view.columnWidth(0) < 4
        assert view.columnViewportPosition(view.columnAt(0)) == 0


def test_a_table_widens_for_numbers_and_shows_no_part_of_one(qtbot):
    table = Table([Column("Node", str, 220, grows=True), figure("SNR", 20, lambda _: -123.25, str)])
    qtbot.addWidget(table)
    table.set_rows(RESNET)
    table.resize(400, 300)
    table.show()

    def column(place):
        return [table.shown_text(table.model().index(row, place)) for row in range(len(RESNET))]

    qtbot.waitUntil(lambda: column(1)[0] == "-123.25")
    assert len(set(column(0))) == len(RESNET) and column(0) != RESNET
    table.resize(260, 300)
    qtbot.waitUntil(lambda: column(1)[0] == "…")
    table.horizontalScrollBar().setValue(table.horizontalScrollBar().maximum())
    assert column(1)[0] == "-123.25"
