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
    """Sizes are shares of the window. `moves` sends the panels of one place to another.

    The panels of `in_front` are the first tabs of their sets.
    """

    widths: Mapping[Place, float]
    heights: Mapping[Place, float]
    moves: Mapping[Place, Place] = {}
    in_front: tuple[str, ...] = ()


# Graphs are tall and tables are wide, so the canvas keeps the whole height beside them.
_BESIDE_GRAPH = {
    Place.BOTTOM: Place.UPPER_RIGHT,
    Place.UPPER_RIGHT: Place.LOWER_RIGHT,
    Place.LEFT: Place.LOWER_RIGHT,
}
_PLANS = {
    Activity.EXPLORING: Plan(
        {Place.LEFT: 0.16, Place.UPPER_RIGHT: 0.29},
        {Place.UPPER_RIGHT: 0.36, Place.LOWER_RIGHT: 0.5, Place.BOTTOM: 0.22},
    ),
    Activity.DEBUGGING: Plan(
        {Place.LEFT: 0.16, Place.UPPER_RIGHT: 0.36},
        {Place.UPPER_RIGHT: 0.24, Place.LOWER_RIGHT: 0.62, Place.BOTTOM: 0.29},
        in_front=("Steps",),
    ),
    Activity.COMPARING: Plan(
        {Place.UPPER_RIGHT: 0.66},
        {Place.UPPER_RIGHT: 0.52, Place.LOWER_RIGHT: 0.36},
        _BESIDE_GRAPH,
        ("Compare",),
    ),
    Activity.PRECISION: Plan(
        {Place.UPPER_RIGHT: 0.64},
        {Place.UPPER_RIGHT: 0.56, Place.LOWER_RIGHT: 0.32},
        _BESIDE_GRAPH,
        ("Precision",),
    ),
}
# Below this height, such as that of a 1080p screen at 200 %, two panels cannot share a column.
_LOW_PIXELS = 600
_ONE_SET = dict.fromkeys((Place.LOWER_RIGHT, Place.BOTTOM, Place.LEFT), Place.UPPER_RIGHT)
_LOW_PLANS = {
    Activity.DEBUGGING: Plan({Place.UPPER_RIGHT: 0.52}, {}, _ONE_SET, ("Tensor", "Steps")),
    Activity.COMPARING: Plan({Place.UPPER_RIGHT: 0.72}, {}, _ONE_SET, ("Compare", "Tensor")),
    Activity.PRECISION: Plan({Place.UPPER_RIGHT: 0.72}, {}, _ONE_SET, ("Precision", "Tensor")),
}
# Each activity begins when its panel is shown with content, and ends when that is empty again.
LEADING_PANELS = {"Compare": Activity.COMPARING, "Precision": Activity.PRECISION}


def plan_for(activity: Activity, height: int) -> Plan:
    return (_PLANS | _LOW_PLANS if height < _LOW_PIXELS else _PLANS)[activity]
