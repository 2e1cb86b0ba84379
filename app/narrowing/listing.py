"""An outcome as the window shows it. It is made on the worker, and never changes."""

from __future__ import annotations

from typing import NamedTuple

from opscope.engine.precision.choosing import curve
from opscope.engine.precision.ordering import Point
from opscope.engine.precision.outcome import Outcome
from opscope.engine.precision.steps import steps_of


class NodeRow(NamedTuple):
    label: str
    type: str
    harm: float | None
    share: float
    remark: str


class Listing:
    """`earlier` lends what is still true, so that the panel can leave that as it is."""

    def __init__(self, outcome: Outcome, earlier: Listing | None) -> None:
        self.outcome, study = outcome, outcome.study
        self.shortfall, self.sentences, self.notes = (
            outcome.shortfall,
            outcome.sentences,
            outcome.notes,
        )
        self.has_narrow = not outcome.kept >= study.harms.keys()
        self.kept_in_float = frozenset(outcome.kept_in_float)
        self.measured = [(study.forecast.share(k), x.error) for k, x in study.measured.items()]
        self.steps = steps_of(study, outcome.kept)
        before = earlier and earlier.outcome
        self.points: list[Point]
        if earlier and before and (before.study, before.by_hand) == (study, outcome.by_hand):
            self.points = earlier.points
        else:
            self.points = curve(study, outcome.by_hand)
        self.nodes = [
            NodeRow(
                label, x["type"], x["harm"], x["share"], x["reason"] or _among(x["tried_among"])
            )
            for label, x in outcome.nodes.items()
        ]


def _among(count: int | None) -> str:
    return f"tried among {count} nodes" if count and count > 1 else ""
