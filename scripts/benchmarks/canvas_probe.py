"""Usage: canvas_probe.py MODEL [frames]. Opens the real window and prints timings as JSON.

Times are those of `time.time()`, so that the parent can count from before this process began.
"""

from __future__ import annotations

import itertools
import json
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

from PySide6.QtCore import QEventLoop, QPointF, QTimer

from opscope.app import cli
from opscope.app.canvas.paint.drawing import READABLE_ZOOM
from opscope.app.canvas.view import GraphView
from opscope.app.shell.window import Window

ZOOMS = (2.0, 1.0, 0.5, READABLE_ZOOM, 0.3, 0.2, 0.15, 0.1, 0.03, 0.01)
_FRAMES = 21


def _finish(found: dict[str, Any]) -> None:
    print(json.dumps(found), flush=True)
    os._exit(0)


def _rest(view: GraphView) -> None:
    """Until the workers are idle and nothing glides."""
    while True:
        loop = QEventLoop()
        QTimer.singleShot(400, loop.quit)
        loop.exec()
        if view.document.is_idle and not view.camera.glide.is_running:
            return


def _median_frame(view: GraphView, move: Callable[[int], object]) -> float:
    times = []
    for frame in range(_FRAMES):
        start = time.perf_counter()
        move(frame)
        view.repaint()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1000


def _time_frames(view: GraphView) -> None:
    """With the panels hidden, so that the canvas is as large as it gets, unwrapped and wrapped."""
    camera, found = view.camera, {}
    view.window().resize(1366, 768)
    for dock in view.window().docks.values():
        dock.hide()
    for shape in ("long", "wrapped"):
        _rest(view)
        middle = view.live_scene.scene.rect(len(view.live_scene.scene.diagram.cards) // 2).center()
        for zoom in (*ZOOMS, None):
            for motion, move in (
                ("pan", lambda _: camera.pan(QPointF(3, -18))),
                ("zoom", lambda frame: camera.zoom_by(1.03 if frame < 10 else 1 / 1.04)),
                ("still", lambda _: view.backdrop.discard()),
            ):
                camera.look_at(middle, zoom) if zoom else camera.fit(camera.bounds)
                view.backdrop.discard()
                found[f"{motion} at {zoom or 'fit'}, {shape}"] = _median_frame(view, move)
        view.navigator.fit()
    _finish(found)


def main() -> None:
    paint, with_frames = GraphView.paintEvent, len(sys.argv) > 2
    show, beats = Window.show, []

    def show_and_listen(window: Window) -> None:
        """The gaps between a timer's beats are the times for which the window does not answer."""
        show(window)
        timer = QTimer(window, interval=20)
        timer.timeout.connect(lambda: beats.append(time.time()))
        timer.start()
        beats.append(time.time())

    def watch(view: GraphView, event: Any) -> None:
        paint(view, event)
        if view.live_scene.scene is None or hasattr(view, "was_drawn"):
            return
        view.was_drawn = True
        if with_frames:
            QTimer.singleShot(0, lambda: _time_frames(view))
            return
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        beats.append(time.time())
        stall = max(b - a for a, b in itertools.pairwise(beats))
        _finish({"shown": beats[0], "drawn": beats[-1], "stall": stall, "kilobytes": peak})

    GraphView.paintEvent, Window.show = watch, show_and_listen
    del sys.argv[2:]
    cli.main()


if __name__ == "__main__":
    main()
