"""Names the stretches of a graph after their scopes, for when it is seen from afar."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from opscope.app.canvas.model.groups import Group, GroupKind
from opscope.app.placement.network import Array

_LARGEST_SHARE = 0.4  # a scope with more of the nodes than this is shown by its parts
_FEWEST_CARDS = 4
_MARGIN = 14.0


class Regions(NamedTuple):
    titles: list[str]
    boxes: Array  # (4, regions), as near side, start, far side and end


NO_REGIONS = Regions([], np.zeros((4, 0)))


def find_regions(root: Group, card_of: dict[int, int], boxes: Array, column: Array) -> Regions:
    """A scope has one region in each column that it reaches. Those in a column do not overlap."""
    found = []
    for scope, title in _main_scopes(root, len(card_of)):
        # Sets, because `np.unique` imports `numpy.ma`, which would delay the first drawing.
        cards = np.fromiter({card_of[n.id] for n in scope.members() if n.id in card_of}, int)
        for index in set(column[cards].tolist()):
            part = boxes[:, cards[column[cards] == index]]
            if part.shape[1] >= _FEWEST_CARDS:
                (near, start), (far, end) = part[:2].min(axis=1), part[2:].max(axis=1)
                found.append((index, start, end, near, far, title))
    titles, kept, reached = [], [], (-1, 0.0)
    for index, start, end, near, far, title in sorted(found):
        free = max(start, reached[1]) if index == reached[0] else start
        if end - free > (end - start) / 2:
            titles.append(title)
            kept.append((near - _MARGIN, free - _MARGIN, far + _MARGIN, end + _MARGIN))
            reached = index, end + 2.5 * _MARGIN
    return Regions(titles, np.array(kept).reshape(-1, 4).T)


def _main_scopes(root: Group, total: int) -> list[tuple[Group, str]]:
    scopes, pending = [], [root]
    for group in pending:
        parts = [child for child in group.children.values() if child.kind is GroupKind.SCOPE]
        size = len(group.members())
        if group is root or (size > total * _LARGEST_SHARE and len(group.nodes) < size / 2):
            pending += parts
        else:
            scopes.append((group, "/".join(group.path[len(root.path) :][-2:])))
    return scopes
