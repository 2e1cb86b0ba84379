"""Draws a scene into an SVG or a PNG file. Any thread may do it."""

from __future__ import annotations

import math
from pathlib import Path

from PySide6.QtCore import QBuffer, QIODevice, QRectF, QSize
from PySide6.QtGui import QImage, QPaintDevice, QPainter, QTransform
from PySide6.QtSvg import QSvgGenerator

from opscope.app.canvas.model.appearance import Appearance
from opscope.app.canvas.model.arrangement import Arrangement
from opscope.app.canvas.model.compose import Composer
from opscope.app.canvas.model.scene import Scene
from opscope.app.canvas.paint import drawing
from opscope.engine.analysis.infer import Analysis
from opscope.engine.errors import FileError
from opscope.engine.formats.files.atomic import write_atomically

PNG_SIDE = 4096
_MARGIN, _LABEL_MARGIN = 24.0, 130.0
_MOST_ZOOM = 2.0
_PNG_QUALITY = 80  # light compression, which is several times faster


def check_target(path: Path) -> None:
    if path.suffix.lower() not in (".svg", ".png"):
        raise FileError(path, "a picture's name must end in .svg or .png")
    if path.is_dir() or not path.parent.is_dir():
        raise FileError(path, "it is a folder" if path.is_dir() else "its folder does not exist")


def compose_for(
    path: Path, analysis: Analysis, arrangement: Arrangement, side: int = PNG_SIDE
) -> Scene:
    """A graph that is too long for its picture is wrapped into columns."""
    composer = Composer()
    if len(analysis.graph.nodes) < side // 8 or path.suffix.lower() == ".svg":  # it may well fit
        scene = composer.compose(analysis, arrangement._replace(aspect=0.0))
        if zoom_in(path, scene, side) >= 1:
            return scene
    return composer.compose(analysis, arrangement._replace(aspect=1.0))


def zoom_in(path: Path, scene: Scene, side: int = PNG_SIDE) -> float:
    """The scale at which the scene would be drawn in that file."""
    page = _page(scene)
    fitting = min(side / page.width(), side / page.height(), _MOST_ZOOM)
    return 1.0 if path.suffix.lower() == ".svg" else fitting


def write_picture(path: Path, scene: Scene, appearance: Appearance, side: int = PNG_SIDE) -> None:
    """An SVG is drawn at 100 %. A PNG fits within `side` pixels."""
    check_target(path)
    try:
        write_atomically([{path: [picture_bytes(path, scene, appearance, side)]}])
    except OSError as error:
        raise FileError(path, error.strerror or str(error)) from error


def picture_bytes(path: Path, scene: Scene, appearance: Appearance, side: int = PNG_SIDE) -> bytes:
    """The contents of such a file."""
    page, zoom, data = _page(scene), zoom_in(path, scene, side), QBuffer()
    size = QSize(*(max(math.floor(length * zoom), 1) for length in (page.width(), page.height())))
    data.open(QIODevice.OpenModeFlag.WriteOnly)

    def draw(device: QPaintDevice) -> None:
        view = QTransform(zoom, 0, 0, zoom, -page.left() * zoom, -page.top() * zoom)
        with QPainter(device) as painter:
            area = QRectF(0, 0, size.width(), size.height())
            drawing.paint_scene(painter, scene, appearance, view, area, exact=True)

    if path.suffix.lower() == ".svg":
        svg = QSvgGenerator()
        svg.setOutputDevice(data)
        svg.setSize(size)
        svg.setResolution(96)
        svg.setViewBox(QRectF(0, 0, size.width(), size.height()))
        svg.setTitle(path.stem)
        svg.setDescription("Drawn by Opscope")
        draw(svg)
    else:
        if len(scene.diagram.cards) > 10 * drawing.MOST_BLOCKS:
            drawing.load_raster()
        image = QImage(size, QImage.Format.Format_RGB32)
        draw(image)
        image.save(data, "PNG", _PNG_QUALITY)  # type: ignore[call-overload]
    return bytes(data.data().data())


def _page(scene: Scene) -> QRectF:
    return scene.bounds.adjusted(-_LABEL_MARGIN, -_MARGIN, _LABEL_MARGIN, _MARGIN)
