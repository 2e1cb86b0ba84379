"""Where the panels go for each kind of work, until the user moves them."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum
from typing import NamedTuple

from PySide6.QtCore import Qt

_Area = Qt.DockWidgetArea


class Place(Enum):
    """Where a panel docks while exploring. The panels of one place share a set of tabs."""

    LEFT = "left"
    UPPER_RIGHT = "upper right"
    LOWER_RIGHT = "lower right"
    BOTTOM = "bottom"

    @property
    def area(self) -> Qt.DockWidgetArea:
        own = {Place.LEFT: _Area.LeftDockWidgetArea, Place.BOTTOM: _Area.BottomDockWidgetArea}
        return own.get(self, _Area.RightDockWidgetArea)


class Activity(Enum):
    """A kind of work. Each has its own arrangement of the docks."""

    EXPLORING = "Explore"
    DEBUGGING = "Debug"
    COMPARING = "Compare"
    PRECISION = "Precision"

    @property
    def setting(self) -> str:
        return "window/docks" if self is Activity.EXPLORING else f"window/docks_{self.name.lower()}"


class Plan(NamedTuple):
    """Sizes are shares of the window. `moves` sends the panels of one place to another."""

    widths: Mapping[Place, float]
    heights: Mapping[Place, float]
    moves: Mapping[Place, Place] = {}
    in_front: tuple[str, ...] = ()


# Graphs are tall and tables are wide, so the canvas keeps the whole height beside them.
_TABLE_BESIDE_GRAPH = Plan(
    {Place.UPPER_RIGHT: 0.64},
    {Place.UPPER_RIGHT: 0.5, Place.LOWER_RIGHT: 0.38},
    {
        Place.BOTTOM: Place.UPPER_RIGHT,
        Place.UPPER_RIGHT: Place.LOWER_RIGHT,
        Place.LEFT: Place.LOWER_RIGHT,
    },
)
PLANS = {
    Activity.EXPLORING: Plan(
        {Place.LEFT: 0.16, Place.UPPER_RIGHT: 0.29},
        {Place.UPPER_RIGHT: 0.36, Place.LOWER_RIGHT: 0.5, Place.BOTTOM: 0.22},
    ),
    Activity.DEBUGGING: Plan(
        {Place.LEFT: 0.16, Place.UPPER_RIGHT: 0.36},
        {Place.UPPER_RIGHT: 0.24, Place.LOWER_RIGHT: 0.62, Place.BOTTOM: 0.26},
        in_front=("Steps",),
    ),
    Activity.COMPARING: _TABLE_BESIDE_GRAPH._replace(in_front=("Compare",)),
    Activity.PRECISION: _TABLE_BESIDE_GRAPH._replace(in_front=("Precision",)),
}
# Each activity begins when its panel is shown with content, and ends when that is empty again.
LEADING_PANELS = {"Compare": Activity.COMPARING, "Precision": Activity.PRECISION}
