"""The timeline of a wave: what each card and wire shows at each step of its replay."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from opscope.app.canvas.model.scene import Diagram
from opscope.app.placement.network import Array
from opscope.engine.analysis.trace import Event, Outcome, Trace

if TYPE_CHECKING:
    from opscope.engine.graph.layout import Layout

_NEVER = 1 << 40
_SPREADING_SHARE = 0.45  # of the replay's time


class Timing(NamedTuple):
    """For each card, the steps at which things happen to the nodes that it stands for."""

    reached: Array
    settled: Array
    changed: Array
    stopped: Array  # failed or blocked


class Wave:
    """Step 0 is the edit. Then the wave spreads a hop each step; then a node settles each step."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.hops = max((step.hop for step in trace.wave), default=0)
        self.last = self.hops + len(trace.settled)
        self._reached = {step.node_id: step.hop for step in trace.wave}
        self._events = {event.node_id: (0, event) for event in trace.origins}
        self._events |= {e.node_id: (i, e) for i, e in enumerate(trace.settled, self.hops + 1)}
        self._timing: tuple[Diagram, Timing] | None = None

    def step_at(self, fraction: float) -> int:
        """The step that the replay has reached after this share of its time."""
        return round(np.interp(fraction, self._fractions, (0, self.hops, self.last)))

    def fraction_at(self, step: int) -> float:
        return float(np.interp(step, (0, self.hops, self.last), self._fractions))

    @property
    def _fractions(self) -> tuple[float, float, float]:
        return 0.0, 1.0 if self.hops == self.last else _SPREADING_SHARE if self.hops else 0.0, 1.0

    def node_at(self, step: int) -> int | None:
        """A node that something happens to at this step."""
        if step > self.hops:
            return self.trace.settled[step - self.hops - 1].node_id
        reached = (node_id for node_id, hop in self._reached.items() if hop == step)
        return next(reached if step else (event.node_id for event in self.trace.origins), None)

    def caption(self, step: int) -> str:
        trace = self.trace
        if step == self.last:
            counts = {"changed": len(trace.changed), "failed": len(trace.failed)}
            counts["blocked"] = sum(event.outcome is Outcome.BLOCKED for event in trace.settled)
            counts["left invalid"] = len(self._reached.keys() - self._events.keys())
            told = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
            return told or "No layout changed"
        if step > self.hops:
            event = trace.settled[step - self.hops - 1]
            return f"{step - self.hops:,} of {len(trace.settled):,} recalculated: {event.outcome}"
        return f"Invalidating: hop {step:,} of {self.hops:,}" if step else "The edit"

    def change_of(self, node_id: int) -> tuple[int, Event] | None:
        """The step at which the node settles, and how."""
        return self._events.get(node_id)

    def source_before(self, tensor: str) -> Layout | None:
        return self.trace.sources.get(tensor, (None, None))[0]

    def timing(self, diagram: Diagram) -> Timing:
        if self._timing is None or self._timing[0] is not diagram:
            self._timing = diagram, self._time(diagram)
        return self._timing[1]

    def _time(self, diagram: Diagram) -> Timing:
        ids, cards = diagram.members.node.tolist(), diagram.members.card
        events = [self._events.get(node_id) for node_id in ids]
        settled = np.array([found[0] if found else -1 for found in events], np.int64)
        outcomes = np.array([found[1].outcome if found else "" for found in events], object)
        reached = np.array([self._reached.get(node_id, _NEVER) for node_id in ids], np.int64)
        reached[(reached == _NEVER) & (settled > 0)] = 0  # invalid since an earlier edit

        def first(steps: Array, among: Array | slice = slice(None)) -> Array:
            result = np.full(len(diagram.cards), _NEVER)
            np.minimum.at(result, cards[among], steps[among])
            return result

        ends = np.where((settled < 0) & (reached < _NEVER), _NEVER, settled)
        stopped = (outcomes == Outcome.FAILED) | (outcomes == Outcome.BLOCKED)
        changed = first(settled, outcomes == Outcome.CHANGED)
        for name, (before, after) in self.trace.sources.items():
            if before != after and (wire := diagram.wire_of(name)) is not None:
                changed[diagram.wire_card[wire]] = 0
        return Timing(first(reached), -first(-ends), changed, first(settled, stopped))
