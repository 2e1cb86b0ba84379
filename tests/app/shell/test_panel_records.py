"""A panel's record, and stored arrangements that are older than the panel."""

import shutil
from pathlib import Path

import pytest
from PySide6.QtWidgets import QLabel, QTabBar

from opscope.app.assembly import build_window
from opscope.app.comparing.comparer import Comparer
from opscope.app.settings import state_folder
from opscope.app.shell.docks import Place
from opscope.app.shell.panel import PanelRecord
from opscope.app.shell.window import Window
from opscope.resources import sample_path
from tests.support.window import Driver

RELEASED = Path(__file__).parents[2] / "released" / "bd34ef4" / "settings.ini"


def record(title, place, order=10):
    return PanelRecord(title, place, order, lambda _: QLabel(title))


OLD = [record("A", Place.BOTTOM, 10), record("C", Place.BOTTOM, 30), record("L", Place.LEFT)]


@pytest.fixture
def start(ui, qtbot):
    """Opens a model in another window with the same settings, made of these panels."""
    windows = []

    def start(*records):
        windows.append(Window([each.install for each in records]))
        windows[-1].show()
        Driver(windows[-1], qtbot).open(sample_path("primitives"))
        return windows[-1]

    yield start
    for window in windows:
        window.close()
        window.document.shut_down(wait_seconds=60)
        window.deleteLater()


def tabs(window):
    bars = [bar for bar in window.findChildren(QTabBar) if not bar.visibleRegion().isEmpty()]
    return [[bar.tabText(i) for i in range(bar.count())] for bar in bars]


def test_a_new_panel_takes_its_place_among_the_stored_tabs(start):
    before = start(*OLD)
    before.show_panel("C")
    before.docks["L"].close()
    before.close()
    window = start(*OLD, record("B", Place.BOTTOM, 20), record("R", Place.LOWER_RIGHT))
    assert tabs(window) == [["A", "B", "C"]]
    assert {title for title in window.docks if window.is_in_sight(title)} == {"C", "R"}
    assert window.dockWidgetArea(window.docks["R"]) == Place.LOWER_RIGHT.area
    window.commands.actions["panel.B"].trigger()
    assert window.is_in_sight("B")


def test_a_new_panel_does_not_follow_fellows_that_were_moved(start):
    before = start(*OLD)
    before.addDockWidget(Place.LEFT.area, before.docks["A"])
    before.docks["C"].close()
    before.close()
    window = start(*OLD, record("B", Place.BOTTOM, 20))
    assert window.dockWidgetArea(window.docks["A"]) == Place.LEFT.area
    assert window.dockWidgetArea(window.docks["B"]) == Place.BOTTOM.area
    assert window.is_in_sight("B") and window.docks["C"].isHidden()


def test_a_new_panel_joins_the_arrangement_of_the_release(start):
    state_folder().mkdir(exist_ok=True)
    shutil.copy(RELEASED, state_folder())
    window = start(record("Problems", Place.BOTTOM, 30), record("New", Place.BOTTOM, 35))
    assert tabs(window) == [["Problems", "New"]]


def test_each_window_has_its_own_shared_state(ui):
    other = build_window()
    ours, theirs = ui.window.shared(Comparer), other.shared(Comparer)
    other.close()
    other.deleteLater()
    assert ours is ui.window.shared(Comparer) and ours is not theirs
