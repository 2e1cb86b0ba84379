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
from opscope.app.canvas.paint.cards import colour
from opscope.app.canvas.paint.legend import LEGEND_SIZE, paint_legend
from opscope.app.marks import Colouring
from opscope.engine.analysis.infer import Analysis
from opscope.engine.errors import FileError
from opscope.engine.formats.files.atomic import write_atomically

PNG_SIDE = 4096
_MARGIN, _LABEL_MARGIN = 24.0, 130.0
_MOST_ZOOM = 2.0
_SCREEN_WIDTH = 1200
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
    """An SVG is drawn at 100 %. A PNG's graph fits within `side` pixels."""
    check_target(path)
    legend = appearance.marks.colouring
    try:
        write_atomically([{path: [picture_bytes(path, scene, appearance, side, legend)]}])
    except OSError as error:
        raise FileError(path, error.strerror or str(error)) from error


def picture_bytes(
    path: Path,
    scene: Scene,
    appearance: Appearance,
    side: int = PNG_SIDE,
    legend: Colouring | None = None,
) -> bytes:
    """The contents of such a file. A legend gets a band of its own, above the graph."""
    page, zoom, data = _page(scene), zoom_in(path, scene, side), QBuffer()
    size = QSize(*(max(math.floor(length * zoom), 1) for length in (page.width(), page.height())))
    # It must be readable when the whole picture is fitted to a screen.
    legend_zoom = max(zoom, size.width() / _SCREEN_WIDTH, 1.0)
    band = math.ceil(LEGEND_SIZE.height() * legend_zoom) if legend else 0
    size += QSize(0, band)
    data.open(QIODevice.OpenModeFlag.WriteOnly)

    def draw(device: QPaintDevice) -> None:
        view = QTransform(zoom, 0, 0, zoom, -page.left() * zoom, band - page.top() * zoom)
        with QPainter(device) as painter:
            area = QRectF(0, 0, size.width(), size.height())
            drawing.paint_scene(painter, scene, appearance, view, area, exact=True)
            if legend:
                painter.resetTransform()
                painter.fillRect(0, 0, size.width(), band, colour(appearance.colours.panel))
                painter.scale(legend_zoom, legend_zoom)
                width = min(2 * LEGEND_SIZE.width(), size.width() / legend_zoom)
                box = QRectF(0, 0, width, LEGEND_SIZE.height())
                paint_legend(painter, box, legend, appearance.colours)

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
