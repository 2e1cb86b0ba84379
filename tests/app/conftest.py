import gc
import threading

import pytest
from PySide6.QtCore import QCoreApplication, QEvent
from shiboken6 import isValid

from opscope.app.assembly import build_window
from opscope.app.collecting import pause_collecting
from opscope.app.theme import theme
from tests.support.window import Driver


@pytest.fixture(autouse=True)
def _collector_given_back():
    """A window takes it over, and the engine's tests have no event loop to run it."""
    yield
    if not gc.isenabled():
        pause_collecting()
        gc.enable()


@pytest.fixture
def ui(qtbot, tmp_path, monkeypatch):
    """A shown window with settings of its own, which must leave no thread and raise nothing."""
    monkeypatch.setenv("OPSCOPE_STATE", str(tmp_path / "state"))
    theme.apply(dark=False)
    window = build_window()
    driver = Driver(window, qtbot)
    with qtbot.waitActive(window):
        window.show()
        window.activateWindow()
    yield driver
    for each in {window, *window.windows}:
        if isValid(each):  # one that closes before another is deleted
            each.close_unasked()
            each.document.shut_down(wait_seconds=60)
            each.deleteLater()
    QCoreApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    assert not [t.name for t in threading.enumerate() if t.name.startswith("opscope-")]
    if driver.crashes:
        raise driver.crashes[0]
