"""The user's choices about what the canvas shows."""

from __future__ import annotations

from typing import NamedTuple

from opscope.app.canvas.model.groups import Group, GroupKind, GroupPath


class Arrangement(NamedTuple):
    root: GroupPath = ()  # the group that has been entered
    flipped: frozenset[GroupPath] = frozenset()  # calls start closed, and all other groups open
    isolated: frozenset[int] | None = None  # the only nodes to show
    fold_shapes: bool = False
    fold_quantisation: bool = False
    horizontal: bool = False
    aspect: float = 0.0  # wrap into columns, to approach this ratio of width to height
    thumbnails: bool = False
    stack_layers: bool = True  # closed layers that repeat share one card

    def is_closed(self, group: Group) -> bool:
        return (group.path in self.flipped) != (group.kind is GroupKind.CALL)

    def with_closed(self, groups: list[Group], closed: bool) -> Arrangement:
        wrong = {
            group.path
            for group in groups
            if group.kind is not GroupKind.GRAPH and self.is_closed(group) != closed
        }
        return self._replace(flipped=self.flipped ^ wrong)
