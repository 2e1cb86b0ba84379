"""The order in which to keep nodes in float: the most error taken away for the least work first.

Squared errors are taken to add up. That is only a forecast: every choice is then measured.
"""

from __future__ import annotations

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import NamedTuple

_BROKEN = 1e12  # stands for an infinite squared error, so that sums can still be told apart
# Keeping a node costs changes of type even if it has no multiply-adds. In parts of the mean work.
_LEAST_WORK = 0.02


class Source(NamedTuple):
    """A squared error that is there as long as any of these nodes is narrow."""

    nodes: frozenset[str]
    squared: float


class Point(NamedTuple):
    """With these nodes kept, this is the narrow share and the forecast of the error."""

    kept: frozenset[str]
    share: float
    error: float


class Forecast:
    """`shares` has each candidate's part of all the work, which other nodes may have some of."""

    def __init__(self, sources: Iterable[Source], shares: Mapping[str, float]) -> None:
        self._sources = [Source(x.nodes, min(x.squared, _BROKEN)) for x in sources]
        self._shares, self._least = shares, _LEAST_WORK / len(shares)
        self._touching: dict[str, list[int]] = defaultdict(list)
        for index, source in enumerate(self._sources):
            for label in source.nodes:
                self._touching[label].append(index)

    def share(self, kept: Set[str]) -> float:
        total = math.fsum(share for label, share in self._shares.items() if label not in kept)
        return round(total, 12)

    def point(self, kept: Set[str]) -> Point:
        squared = sum(source.squared for source in self._sources if not source.nodes <= kept)
        return Point(frozenset(kept), self.share(kept), _root(squared))

    def curve(
        self, kept: Set[str], first: Sequence[str] = (), min_share: float = 0.0
    ) -> list[Point]:
        """From `kept` on, taking `first` before the rest. It skips what `min_share` forbids."""
        points = [self.point(kept)]
        now, share = set(kept), points[0].share
        for label in first:
            if label not in now and share - self._shares[label] >= min_share - 1e-12:
                now.add(label)
                share -= self._shares[label]
        if len(now) > len(kept):
            points.append(self.point(now))
        waiting = [(-self._worth(x.nodes - now, now), i) for i, x in enumerate(self._sources)]
        heapq.heapify(waiting)
        while waiting:
            listed, index = heapq.heappop(waiting)
            move = self._sources[index].nodes - now
            cost = sum(self._shares[label] for label in move)
            is_current = move and -listed == self._worth(move, now)
            if is_current and points[-1].share - cost >= min_share - 1e-12:
                now |= move
                points.append(self.point(now))
                for near in self._near(self._near(self._near([index]))):
                    heapq.heappush(
                        waiting, (-self._worth(self._sources[near].nodes - now, now), near)
                    )
        return points

    def _near(self, indices: Iterable[int]) -> set[int]:
        return {i for at in indices for x in self._sources[at].nodes for i in self._touching[x]}

    def _worth(self, move: Set[str], kept: Set[str]) -> float:
        ended = (self._sources[i] for i in sorted({i for x in move for i in self._touching[x]}))
        gain = math.fsum(x.squared for x in ended if x.nodes - kept <= move)
        return gain / (math.fsum(self._shares[x] + self._least for x in move) or 1)


def _root(squared: float) -> float:
    return math.inf if squared >= _BROKEN else math.sqrt(squared)
