import numpy as np
import pytest
from PySide6.QtCore import QPoint, QPointF, QRectF, Qt
from PySide6.QtGui import QImage, QWheelEvent
from PySide6.QtWidgets import QApplication

from opscope.app.canvas.model.scene import _Finder
from opscope.app.canvas.paint import backdrop
from tests.support.user import PLAIN


@pytest.fixture
def slow_canvas(ui, blocks, monkeypatch):
    """Every scene counts as slow to draw, and the camera never rests by itself."""
    monkeypatch.setattr(backdrop, "QUICK_SECONDS", 0)
    ui.window.canvas.backdrop.rest.setInterval(10**6)
    return ui.window.canvas


def pixels_of(canvas):
    image = canvas.grab().toImage().convertToFormat(QImage.Format.Format_RGB32)
    return np.frombuffer(image.constBits(), np.uint8).astype(int)


def turn_wheel(canvas, x, y, modifier=PLAIN):
    at, buttons = QPointF(canvas.rect().center()), Qt.MouseButton.NoButton
    phase = Qt.ScrollPhase.NoScrollPhase
    event = QWheelEvent(at, at, QPoint(), QPoint(x, y), buttons, modifier, phase, False)
    QApplication.sendEvent(canvas, event)
    return pixels_of(canvas)


def at_rest(ui, canvas):
    assert canvas.backdrop.rest.isActive()
    canvas.backdrop.rest.setInterval(1)
    ui.wait(lambda: not canvas.backdrop.rest.isActive())
    return pixels_of(canvas)


def test_scrolling_fills_in_what_comes_into_view(ui, slow_canvas):
    before = pixels_of(slow_canvas)
    for x, y in [(7, -31)] * 6 + [(-13, 17)] * 4:
        moving = turn_wheel(slow_canvas, x, y)
    still = at_rest(ui, slow_canvas)
    assert (abs(before - still) > 40).mean() > 0.01
    assert (abs(moving - still) > 40).mean() < 0.0005


def test_a_stretched_picture_is_drawn_afresh_at_rest(ui, slow_canvas):
    before = pixels_of(slow_canvas)
    moving = turn_wheel(slow_canvas, 0, 120, Qt.KeyboardModifier.ControlModifier)
    still = at_rest(ui, slow_canvas)
    assert 0 < abs(moving - still).mean() < abs(before - still).mean() / 2


def test_culling_a_large_scene_finds_what_testing_every_box_finds():
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 60_000, (2, 30_000))
    left, top, right, bottom = boxes = np.vstack((corners, corners + rng.uniform(0, 300, (2, 1))))
    finder, (x, y) = _Finder(boxes), (20_000, 20_000)
    for _ in range(200):
        x, y = rng.normal((x, y), 700)
        width, height = rng.choice([0, 30, 1500, 12_000, 50_000], 2)
        inside = (left <= x + width) & (right >= x) & (top <= y + height) & (bottom >= y)
        assert np.array_equal(finder.touching(QRectF(x, y, width, height)), np.flatnonzero(inside))
