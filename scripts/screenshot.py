"""Takes the README's pictures. Run it as `xvfb-run .venv/bin/python scripts/screenshot.py`."""

from __future__ import annotations

import tempfile
from pathlib import Path

from benchmarks.real_window import real_window, settle
from PIL import Image, ImageQt

from opscope.app.comparing import choices
from opscope.app.comparing.comparer import Comparer
from opscope.app.shell.window import Window
from opscope.app.theme import theme
from opscope.engine import Workspace
from opscope.engine.editing.values import SetAttribute
from opscope.resources import sample_path

_IMAGES = Path(__file__).parent.parent / "docs" / "images"
_DIGITS = sample_path("digits")


def _picture(window: Window, milliseconds: int = 400) -> Image.Image:
    settle(window, milliseconds)
    return ImageQt.fromqpixmap(window.grab()).convert("RGB")


def _open(window: Window, path: Path, height: int = 768) -> None:
    window.resize(1366, height)
    window.open_file(path)
    settle(window, 300)


def take_run(window: Window) -> None:
    _open(window, _DIGITS)
    for _ in range(2):  # the first run's times include loading the kernels
        window.runner.profile()
        settle(window, 300)
    window.document.select_name("conv1")
    window.show_panel("Steps")
    settle(window, 600)
    window.canvas.navigator.go_to_inputs()
    _picture(window).save(_IMAGES / "window.png", optimize=True)


def take_wave(window: Window) -> None:
    """The replay is stepped, so the frames do not depend on the machine's speed."""
    _open(window, _DIGITS, 1000)
    replay = window.canvas.live_scene.replay
    replay.animated = False
    window.document.select_name("conv1")
    window.show_panel("Problems")
    window.canvas.navigator.fit()
    frames = [_picture(window)]
    window.document.apply(SetAttribute("conv1", "strides", [2, 2]))
    settle(window, 400)
    assert replay.wave and replay.wave.trace.failed, "the edit should end in an error"
    for step in range(replay.wave.last + 1):
        replay.go_to(step)
        frames.append(_picture(window, 20))
    # One palette for all frames, so that still parts neither flicker nor are stored again.
    samples = frames[0], frames[replay.wave.hops], frames[-1]
    strip = Image.new("RGB", (window.width() * len(samples), window.height()))
    for index, frame in enumerate(samples):
        strip.paste(frame, (index * window.width(), 0))
    palette = strip.quantize(255, Image.Quantize.MAXCOVERAGE, kmeans=1)
    first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    durations = [1500, 700, *[200] * (len(frames) - 3), 4000]
    first.save(_IMAGES / "wave.gif", save_all=True, append_images=rest, duration=durations, loop=0)


def take_verdict(window: Window) -> None:
    with tempfile.TemporaryDirectory() as folder:
        faulty = Workspace.open(_DIGITS)
        faulty.set_tensor("conv2.weight", faulty.constant("conv2.weight").swapaxes(2, 3))
        faulty.save(converted := Path(folder, "converted.onnx"))
        _open(window, _DIGITS, 860)
        window.shared(Comparer).start(choices.file(converted))
        _picture(window, 1000).save(_IMAGES / "verdict.png", optimize=True)


def main() -> None:
    with real_window() as window:
        theme.apply(True)
        take_run(window)
        take_wave(window)
        take_verdict(window)


if __name__ == "__main__":
    main()
