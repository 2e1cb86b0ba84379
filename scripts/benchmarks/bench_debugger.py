"""A rerun after an edit, the memory budget, the tensor viewer and the GUI thread's stalls."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterator

import numpy as np
import onnx
from benchmarks.real_window import real_window, settle, wait_until
from benchmarks.timing import Figure, model_path, onnxruntime_session, race
from PySide6.QtCore import Qt, QTimer

from opscope.app.shell.window import Window
from opscope.app.viewer.view import TensorView
from opscope.engine import Workspace
from opscope.engine.kernels.threads import MOST_THREADS, set_thread_count
from opscope.engine.session import Session

_BUDGET = 200 * 10**6
_RANDOM = np.random.default_rng(0)


def _rerun() -> Figure:
    set_thread_count(1)
    path = model_path("resnet50")
    model, workspace = onnx.load(path), Workspace.open(path)
    name = [node for node in model.graph.node if node.op_type == "Conv"][-1].input[1]
    weights, data = np.array(workspace.constant(name)), model.SerializeToString()
    feeds = {workspace.inputs[0]: _RANDOM.random((1, 3, 224, 224), np.float32)}

    def edit(index: int) -> None:
        workspace.set_tensor(name, weights * (1 + index / 100))
        workspace.run(feeds)

    seconds = race({"ours": edit, "peer": lambda _: onnxruntime_session(data).run(None, feeds)}, 9)
    detail = f"{seconds['ours'] * 1e3:.1f} ms against {seconds['peer'] * 1e3:.0f}"
    speed_up = seconds["peer"] / seconds["ours"]
    return Figure("resnet50: new last weights, run again", speed_up, "x faster", None, 10, detail)


def _most_kept(budget: int) -> int:
    session = Session.open(model_path("ocr_det"))
    session.store.set_budget(budget)
    debugger, kept = session.debugger({"x": _RANDOM.random((1, 3, 640, 640), np.float32)}), [0]
    debugger.on_step = lambda: kept.append(session.store.nbytes)
    debugger.resume()
    return max(kept)


def _large_tensor(window: Window) -> Figure:
    view, times, drawn = TensorView(window.document), [], []
    view.resize(800, 700)
    view.show()
    view.drawn.connect(lambda: drawn.append(True))
    for _ in range(8):
        value = _RANDOM.standard_normal((4096, 4096), np.float32)
        settle(window, 150)
        drawn.clear()
        start = time.perf_counter()
        view.show_value("large", value)
        wait_until(lambda: drawn)
        view.repaint()
        times.append(time.perf_counter() - start)
    settle(window)
    view.close()
    return Figure("a 4096x4096 tensor shows", statistics.median(times[1:]) * 1e3, "ms", 150)


def _stalls(window: Window) -> Iterator[Figure]:
    """From the key to the last thumbnail, with a convolution's tensor on show."""
    set_thread_count(MOST_THREADS)
    window.open_file(model_path("resnet50"))
    settle(window)
    nodes = window.document.snapshot.model.graph.sorted_nodes()
    window.document.select_name(next(node.label for node in nodes if node.type == "Conv"))
    settle(window, 500)
    ticks: list[float] = []
    timer = QTimer(interval=1, timerType=Qt.TimerType.PreciseTimer)
    timer.timeout.connect(lambda: ticks.append(time.perf_counter()))
    timer.start()
    longest = []
    for _ in range(6):
        ticks[:] = [time.perf_counter()]
        window.runner.profile()
        settle(window, 300)
        assert window.runner.report.finished
        longest.append(float(np.diff(ticks).max()) * 1e3)
    yield Figure("resnet50: longest GUI stall, first run", longest[0], "ms", 50)
    yield Figure("resnet50: longest GUI stall, five later runs", max(longest[1:]), "ms", 50)


def measure() -> Iterator[Figure]:
    with real_window() as window:
        yield from _stalls(window)
        yield _large_tensor(window)
    yield _rerun()
    yield Figure("ocr_det 640x640: kept with no budget", _most_kept(10**12) / 1e6, "MB")
    yield Figure("ocr_det 640x640: kept within 200 MB", _most_kept(_BUDGET) / 1e6, "MB", 200)
