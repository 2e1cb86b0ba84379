"""Every colour, size and font."""

from __future__ import annotations

from dataclasses import dataclass

from PySide6.QtCore import QObject, Qt, Signal
from PySide6.QtGui import QColor, QFont, QFontDatabase, QIcon, QPalette
from PySide6.QtWidgets import QApplication

from opscope.app.icons import glyph_icon
from opscope.engine.outputs.colours import ELEMENT_COLOURS as ELEMENT_COLOURS
from opscope.engine.outputs.colours import ON_BOX as ON_BOX
from opscope.engine.outputs.colours import SEQUENTIAL_RAMP as SEQUENTIAL_RAMP

TEXT_PIXELS = 12
SMALL_TEXT_PIXELS = 11
ICON_PIXELS = 18
ROW_PIXELS = 22
SPACING = 8

# The canvas at 100 %.
LABEL_PIXELS = 10
CARD_RADIUS = 5.0
CARD_PADDING = 8.0
CARD_WIDTHS = (92.0, 236.0)
HEADER_HEIGHT = 24.0
ROW_HEIGHT = 16.0
THUMBNAIL_SIZE = 56.0
FRAME_PADDING = 24.0
LABEL_BAND = {False: 21.0, True: 124.0}  # after each card, by whether the flow is horizontal


@dataclass(frozen=True)
class Colours:
    dark: bool
    window: str
    panel: str
    raised: str
    border: str
    text: str
    muted: str
    accent: str
    on_accent: str
    selected: str
    canvas: str
    card: str
    card_border: str
    edge: str
    error: str
    warning: str
    success: str
    invalid: str
    changed: str
    nonfinite: str
    current: str


LIGHT = Colours(
    dark=False, window="#eef0f3", panel="#ffffff", raised="#e1e5ea", border="#d2d7de",
    text="#1d232b", muted="#626c79", accent="#2563d9", on_accent="#ffffff", selected="#dbe7fc",
    canvas="#f7f8fa", card="#ffffff", card_border="#b9c0ca", edge="#7d8794", error="#d12f37",
    warning="#a96a00", success="#1e8a4c", invalid="#e08a00", changed="#0a93a8",
    nonfinite="#d6219c", current="#7a3df0",
)  # fmt: skip
DARK = Colours(
    dark=True, window="#1b1e24", panel="#22262e", raised="#313742", border="#363c48",
    text="#e2e6ec", muted="#97a1af", accent="#5b95f7", on_accent="#0e1218", selected="#2b3f63",
    canvas="#16181d", card="#272c35", card_border="#4a5362", edge="#7e8a9a", error="#f4636b",
    warning="#e6ad45", success="#4cc383", invalid="#f5a623", changed="#3cc6da",
    nonfinite="#ff5ccb", current="#b794ff",
)  # fmt: skip

# Card headers carry white text in both themes.
FAMILY_COLOURS = {
    "convolution": "#33609f",
    "matrix": "#4a55a8",
    "activation": "#a8493c",
    "pooling": "#38794c",
    "normalisation": "#2b7676",
    "arithmetic": "#535d6c",
    "reduction": "#69732f",
    "shape": "#7d6547",
    "attention": "#8a4583",
    "recurrent": "#6a4ca0",
    "quantisation": "#94661a",
    "control": "#9c3f63",
    "primitive": "#b0561d",
    "other": "#454b55",
    "group": "#3d5673",
}
ON_FAMILY = "#ffffff"
# From low to high, for colouring cards by a measure.
HEAT_RAMP = ("#2f4b8f", "#7a4a9e", "#c2467d", "#ec6a3c", "#f7c531")
DIVERGING_RAMP = ("#16407f", "#3f83c4", "#a5cbe6", "#f4f4f2", "#f2b49a", "#d1543f", "#7f1226")
DARK_DIVERGING_RAMP = ("#c4e4f7", "#4a9be0", "#274b85", "#101216", "#7f2f2c", "#e0654a", "#fbd5b5")
GREY_RAMP = ("#000000", "#ffffff")

_STYLE_SHEET = """
QMainWindow::separator {{ background: {c.window}; width: 4px; height: 4px; }}
QMenuBar {{ background: {c.window}; }}
QMenuBar::item {{ padding: 4px 9px; border-radius: 4px; }}
QMenuBar::item:selected, QMenu::item:selected {{ background: {c.selected}; }}
QMenu {{ background: {c.panel}; border: 1px solid {c.border}; padding: 4px; }}
QMenu::item {{ padding: 5px 22px 5px 10px; border-radius: 4px; color: {c.text}; }}
QMenu::item:disabled {{ color: {c.muted}; }}
QMenu::separator {{ height: 1px; background: {c.border}; margin: 4px 6px; }}
QToolBar {{ background: {c.window}; border: none; padding: 2px 4px; spacing: 2px; }}
QToolBar::separator {{ background: {c.border}; width: 1px; margin: 5px 6px; }}
QToolButton {{ border: none; border-radius: 4px; padding: 3px; }}
QToolButton:hover, QToolButton:focus {{ background: {c.raised}; }}
QToolButton:checked, QToolButton:pressed {{ background: {c.selected}; }}
QPushButton {{ background: {c.panel}; border: 1px solid {c.border}; border-radius: 4px;
    padding: 3px 10px; }}
QPushButton:hover {{ background: {c.raised}; }}
QPushButton:focus, QLineEdit:focus {{ border-color: {c.accent}; }}
QPushButton[primary="true"] {{ background: {c.accent}; color: {c.on_accent}; border: none; }}
QPushButton[primary="true"]:disabled {{ background: {c.raised}; color: {c.muted}; }}
QLineEdit {{ background: {c.panel}; border: 1px solid {c.border}; border-radius: 4px;
    padding: 2px 4px; }}
QCheckBox::indicator:unchecked, QAbstractItemView::indicator:unchecked {{ width: 12px; height: 12px;
    background: {c.panel}; border: 1px solid {c.muted}; border-radius: 2px; }}
QDockWidget {{ color: {c.muted}; font-weight: 600; }}
QDockWidget::title {{ background: {c.window}; padding: 4px 8px; }}
QTabBar::tab {{ background: transparent; color: {c.muted}; padding: 5px 9px; border: none;
    border-bottom: 2px solid transparent; }}
QTabBar::tab:selected {{ color: {c.text}; border-bottom-color: {c.accent}; }}
QTabWidget::pane, QScrollArea, QAbstractItemView, QTextEdit, QPlainTextEdit {{ border: none; }}
QTreeView::item, QListView::item {{ padding: 2px 0; }}
QHeaderView::section {{ background: {c.panel}; color: {c.muted}; border: none; padding: 3px 6px;
    border-bottom: 1px solid {c.border}; }}
QScrollBar {{ background: transparent; }}
QScrollBar:vertical {{ width: 10px; }}
QScrollBar:horizontal {{ height: 10px; }}
QScrollBar::handle {{ background: {c.card_border}; border-radius: 3px; margin: 2px;
    min-height: 24px; min-width: 6px; }}
QScrollBar::add-line, QScrollBar::sub-line {{ width: 0; height: 0; }}
QScrollBar::add-page, QScrollBar::sub-page {{ background: none; }}
QStatusBar {{ background: {c.window}; color: {c.muted}; }}
QStatusBar::item {{ border: none; }}
QProgressBar {{ background: {c.raised}; border: none; border-radius: 3px; max-height: 6px; }}
QProgressBar::chunk {{ background: {c.accent}; border-radius: 3px; }}
QToolTip {{ background: {c.panel}; color: {c.text}; border: 1px solid {c.border}; padding: 4px; }}
*[role="panel"] {{ background: {c.panel}; }}
QLabel[role="muted"] {{ color: {c.muted}; }}
QLabel[role="section"] {{ color: {c.muted}; font-size: 11px; font-weight: 600; padding-top: 6px; }}
QLabel[role="heading"] {{ font-size: 15px; font-weight: 600; }}
QLabel[role="title"] {{ font-size: 28px; font-weight: 600; }}
QLabel[role="error"] {{ color: {c.error}; }}
QLabel[role="warning"] {{ color: {c.warning}; }}
QFrame[role="banner"] {{ background: {c.panel}; border-left: 4px solid {c.accent};
    border-bottom: 1px solid {c.border}; }}
QFrame[role="banner"][level="error"] {{ border-left-color: {c.error}; }}
QFrame[role="banner"][level="warning"] {{ border-left-color: {c.warning}; }}
QFrame[role="overlay"] {{ background: {c.panel}; border: 1px solid {c.border};
    border-radius: 6px; }}
QPushButton[role="tile"] {{ border-radius: 8px; text-align: left; padding: 0; }}
"""


class Theme(QObject):
    """Widgets that paint by hand read `colours` when they paint, and repaint on `changed`."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.colours = LIGHT

    def apply(self, dark: bool | None = None) -> None:
        """None follows the system."""
        application = QApplication.instance()
        assert isinstance(application, QApplication)
        if dark is None:
            dark = application.styleHints().colorScheme() == Qt.ColorScheme.Dark
        self.colours = DARK if dark else LIGHT
        style_sheet = _STYLE_SHEET.format(c=self.colours)
        if application.styleSheet() != style_sheet:
            application.setStyle("Fusion")
            application.setFont(font())
            application.setPalette(_palette(self.colours))
            application.setStyleSheet(style_sheet)
        self.changed.emit()

    def icon(self, name: str, colour: str = "text") -> QIcon:
        """A Material Design icon, in the colour of that field of `Colours`."""
        shade, disabled = getattr(self.colours, colour), self.colours.card_border
        return glyph_icon(name, shade, disabled)


theme = Theme()


def font(pixels: int = TEXT_PIXELS, bold: bool = False, fixed: bool = False) -> QFont:
    kind = QFontDatabase.SystemFont
    result = QFontDatabase.systemFont(kind.FixedFont if fixed else kind.GeneralFont)
    result.setPixelSize(pixels)
    result.setWeight(QFont.Weight.DemiBold if bold else QFont.Weight.Normal)
    return result


def _palette(c: Colours) -> QPalette:
    role = QPalette.ColorRole
    palette = QPalette(QColor(c.window))
    for key, colour in {
        role.Window: c.window, role.WindowText: c.text, role.Base: c.panel,
        role.AlternateBase: c.canvas, role.Text: c.text, role.Button: c.panel,
        role.ButtonText: c.text, role.Highlight: c.selected, role.HighlightedText: c.text,
        role.PlaceholderText: c.muted, role.Link: c.accent, role.Accent: c.accent,
        role.ToolTipBase: c.panel, role.ToolTipText: c.text,
    }.items():  # fmt: skip
        palette.setColor(key, QColor(colour))
    for key in (role.Text, role.ButtonText, role.WindowText):
        palette.setColor(QPalette.ColorGroup.Disabled, key, QColor(c.muted))
    return palette
