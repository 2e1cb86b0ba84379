"""A pyqtgraph plot in the theme's colours."""

from __future__ import annotations

import pyqtgraph as pg

from opscope.app.theme import LABEL_PIXELS, font, theme


class ThemedPlot(pg.PlotWidget):
    def __init__(self) -> None:
        super().__init__(enableMenu=False)
        self.hideButtons()

    def dress(self) -> None:
        """Call it before each drawing, as the theme may have changed."""
        self.setBackground(theme.colours.panel)
        for side in ("left", "bottom"):
            axis = self.getAxis(side)
            axis.setPen(theme.colours.card_border)
            axis.setTextPen(theme.colours.muted)
            axis.setStyle(tickFont=font(LABEL_PIXELS), tickLength=3, maxTickLevel=1)
            axis.label.setFont(font(LABEL_PIXELS))
