"""Material Design icons, drawn from the font that QtAwesome ships.

QtAwesome itself is not imported: it and its twelve fonts would be a fifth of the start-up time.
"""

from __future__ import annotations

import json
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from PySide6.QtCore import QPoint, QRect, QSize, Qt
from PySide6.QtGui import QColor, QFont, QFontDatabase, QIcon, QIconEngine, QPainter, QPixmap

_GLYPH_SHARE = 0.875  # of the icon's height


@cache
def _font() -> tuple[str, dict[str, str]]:
    """Its family, and each icon's code point."""
    package = find_spec("qtawesome")
    assert package and package.origin
    folder = Path(package.origin).with_name("fonts")
    (font,) = folder.glob("materialdesignicons6-*.ttf")
    (codes,) = folder.glob("materialdesignicons6-*.json")
    families = QFontDatabase.applicationFontFamilies(QFontDatabase.addApplicationFont(str(font)))
    return families[0], json.loads(codes.read_bytes())


class _Glyph(QIconEngine):
    def __init__(self, name: str, colour: str, disabled: str) -> None:
        super().__init__()
        self._settings = name, colour, disabled

    def clone(self) -> QIconEngine:
        return _Glyph(*self._settings)

    def paint(self, painter: QPainter, rect: QRect, mode: QIcon.Mode, state: QIcon.State) -> None:
        (name, colour, disabled), (family, codes) = self._settings, _font()
        font = QFont(family)
        font.setPixelSize(max(1, round(_GLYPH_SHARE * rect.height())))
        painter.save()
        painter.setFont(font)
        painter.setPen(QColor(disabled if mode == QIcon.Mode.Disabled else colour))
        painter.drawText(rect, Qt.AlignmentFlag.AlignCenter, chr(int(codes[name], 16)))
        painter.restore()

    def pixmap(self, size: QSize, mode: QIcon.Mode, state: QIcon.State) -> QPixmap:
        pixmap = QPixmap(size)
        pixmap.fill(Qt.GlobalColor.transparent)
        with QPainter(pixmap) as painter:
            self.paint(painter, QRect(QPoint(), size), mode, state)
        return pixmap


def glyph_icon(name: str, colour: str, disabled: str) -> QIcon:
    if name not in _font()[1]:
        raise KeyError(f"there is no icon named '{name}'")
    return QIcon(_Glyph(name, colour, disabled))
