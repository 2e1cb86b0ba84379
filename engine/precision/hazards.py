"""Finds the tensors and constants that a narrow float type cannot hold."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node
from opscope.engine.graph.stored import Array, Stored
from opscope.engine.ops.core.base import Constant
from opscope.engine.precision.types import FLOAT32, MASK, largest, smallest
from opscope.engine.runtime.frame import Frame
from opscope.engine.runtime.machine import Machine

_HEADROOM = 2  # other inputs may well give values this much larger


class Hazard(NamedTuple):
    """`lost` of the tensor's `total` values suffer. `node` makes it, or first reads it."""

    tensor: str
    node: str
    is_constant: bool
    kind: Literal["overflows", "vanishes", "mask"]
    extreme: float
    lost: int
    total: int

    @property
    def text(self) -> str:
        part = "" if self.total == 1 else f" in {self.lost:,} of {self.total:,} values"
        if self.kind == "mask":
            return f"is a mask of {self.extreme:.3g}, and stays one"
        if self.kind == "overflows":
            return f"overflows{part}, reaching {self.extreme:.3g}"
        return f"vanishes{part}, the largest of which is {self.extreme:.3g}"


@dataclass
class _Tally:
    node: str
    is_constant: bool
    peak: float = 0.0  # leaving masks aside
    mask: float = 0.0
    lost_peak: float = 0.0
    total: int = 0
    nonzero: int = 0
    over: int = 0
    under: int = 0
    masked: int = 0


class HazardWatch:
    """Give it the nodes of a run as they finish, since a loop keeps only its last iteration."""

    def __init__(self, model: Model, dtype: np.dtype[Any]) -> None:
        self._model, self._largest, self._vanishing = model, largest(dtype), smallest(dtype) / 2
        self._tallies: dict[str, _Tally] = {}
        self._readers: dict[str, list[str]] = {}
        for _, node in model.walk():
            for name in node.inputs:
                self._readers.setdefault(name, []).append(node.label)
        for graph in dict.fromkeys(graph for graph, _ in model.walk()):
            for name, tensor in graph.constants.items():
                if tensor.dtype == FLOAT32 and name in self._readers:
                    self._add(name, self._readers[name][0], True, tensor.array)

    def watch_feeds(self, feeds: dict[str, Any]) -> None:
        for name, value in feeds.items():
            if name in self._readers:
                self._add(name, self._readers[name][0], False, value)

    def watch(self, machine: Machine, finished: Iterable[tuple[Frame, Node]]) -> None:
        for frame, node in finished:
            result = frame.results[node.id]
            is_constant = bool(result.binding and isinstance(result.binding.op, Constant))
            for port, name in enumerate(node.outputs):
                if name and (result.roots or name not in self._tallies):
                    self._add(name, node.label, is_constant, machine.value((result, port)))

    def hazards(self) -> list[Hazard]:
        """What overflows, the largest first; then what mostly vanishes; then the masks."""
        found = []
        for name, x in self._tallies.items():
            start = name, x.node, x.is_constant
            if x.over:
                found.append(Hazard(*start, "overflows", x.peak, x.over, x.total))
            elif 2 * x.under > x.nonzero:
                found.append(Hazard(*start, "vanishes", x.lost_peak, x.under, x.total))
            elif x.masked and x.is_constant:
                found.append(Hazard(*start, "mask", x.mask, x.masked, x.total))
        kinds = ("overflows", "vanishes", "mask")
        return sorted(found, key=lambda each: (kinds.index(each.kind), -abs(each.extreme)))

    def at_risk(self) -> dict[str, str]:
        """By node, the tensor of its own that overflows, nearly does, or vanishes whole."""
        reasons = {}
        for name, x in self._tallies.items():
            if x.peak * _HEADROOM > self._largest and x.peak < -MASK:
                reasons[name] = f"'{name}' reaches {x.peak:.3g}"
            elif x.over and not x.is_constant:
                reasons[name] = f"'{name}' overflows"
            elif x.nonzero and x.under == x.nonzero:
                reasons[name] = f"'{name}' vanishes"
        return {
            node.label: reasons[name]
            for _, node in self._model.walk()
            for name in (*node.inputs, *node.outputs)
            if name in reasons
        }

    def _add(self, name: str, node: str, is_constant: bool, value: Any) -> None:
        if getattr(value, "dtype", None) != FLOAT32:
            return
        array: Array = value.buffer if isinstance(value, Stored) else value
        tally = self._tallies.setdefault(name, _Tally(node, is_constant))
        tally.total += int(np.prod(value.shape))
        sizes = np.abs(array)
        if not (peak := float(sizes.max(initial=0))) <= self._largest:
            masks = (array <= MASK) & np.isfinite(array)
            tally.masked += int(masks.sum())
            tally.mask = min(tally.mask, float(array[masks].min(initial=0)))
            sizes = sizes[np.isfinite(array) & ~masks]
            peak = float(sizes.max(initial=0))
            tally.over += int(np.count_nonzero(sizes > self._largest))
        tally.peak = max(tally.peak, peak)
        nonzero = int(np.count_nonzero(sizes > 0))
        under = nonzero - int(np.count_nonzero(sizes > self._vanishing))
        tally.nonzero, tally.under = tally.nonzero + nonzero, tally.under + under
        if under:
            lost = float(sizes.max(initial=0, where=sizes <= self._vanishing))
            tally.lost_peak = max(tally.lost_peak, lost)
