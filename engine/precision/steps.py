"""The values that a tensor can take once it is narrow, for drawing on its histogram."""

from __future__ import annotations

from collections.abc import Callable, Set
from functools import cache
from typing import NamedTuple

import numpy as np

from opscope.engine.graph.stored import Array
from opscope.engine.precision.qdq import ranges_in_use
from opscope.engine.precision.ranges import STEPS
from opscope.engine.precision.study import Study
from opscope.engine.precision.types import FLOATS
from opscope.engine.precision.weights import LARGEST_CODE


class Steps(NamedTuple):
    """`values` ascend. `where` qualifies them. Without `cuts`, what lies beyond is not lost."""

    to: str
    values: Array
    where: str = ""
    cuts: bool = True

    def span(self, low: float, high: float) -> tuple[float, float]:
        """What to draw for a tensor with these ends. A float type's whole range would dwarf it."""
        if self.to in FLOATS:
            return min(low, float(self.values[-1])), max(high, float(self.values[0]))
        return min(low, float(self.values[0])), max(high, float(self.values[-1]))

    def marks(self, low: float, high: float, most: int) -> tuple[Array, int]:
        """At most so many of the values between the two, and how many steps lie between marks."""
        within = self.values[(low <= self.values) & (self.values <= high)]
        stride = 1 << max(0, (len(within) - 1) // most).bit_length()
        return within[::stride], stride

    def describe(self, numbers: Array) -> str:
        """The range and the step, and what they do to these numbers."""
        low, high = self.values[[0, -1]]
        finite = numbers[np.isfinite(numbers)]
        sizes = np.abs(finite)
        zero = int(np.searchsorted(self.values, 0))
        if self.to in FLOATS:
            peak = min(float(sizes.max(initial=0)), high)
            above = max(int(np.searchsorted(self.values, peak)), zero + 1)
            step = self.values[above] - self.values[above - 1]
            parts = [f"{self.to} holds ±{high:.5g}, in steps of up to {step:.2g} here."]
            lost = {"overflow": sizes > high}
            lost["vanish"] = (sizes > 0) & (sizes <= self.values[zero + 1] / 2)
        else:
            step = self.values[1] - low
            parts = [f"{self.to} holds {low:.3g} to {high:.3g} in steps of {step:.2g}{self.where}."]
            lost = {"are cut off": (finite < low - step / 2) | (finite > high + step / 2)}
        for fate, which in lost.items() if self.cuts else ():
            if count := np.count_nonzero(which):
                parts.append(f"{count:,} of {numbers.size:,} values {fate}.")
        return " ".join(parts)


def steps_of(study: Study, kept: Set[str]) -> Callable[[str], Steps | None]:
    """By tensor. Those of kept layers get the steps that they would have."""
    if study.to in FLOATS:
        graphs = {study.model.graph, *(graph for graph, _ in study.model.walk())}
        return lambda name: _float_steps(study.to) if any(x.defines(name) for x in graphs) else None
    conversion, codes = study.conversion, np.arange(STEPS + 1.0)
    prepared, calibration = conversion.prepared, conversion.calibration
    layers = {n: x for n, x in conversion.layers.items() if n not in study.obstacles}
    narrow = [layer for label, layer in layers.items() if label not in kept]
    ranges = {**calibration.ranges, **ranges_in_use(prepared, narrow, calibration)}
    found = {name: Steps(study.to, (codes - x.zero) * x.step) for name, x in ranges.items()}
    for layer in layers.values():
        if layer.output:
            later = found[layer.output]._replace(where=", after the activation", cuts=False)
            found.setdefault(layer.node.outputs[0], later)
        name = layer.node.inputs[1]
        # Weights that simplifying has changed are not the ones that the user is looking at.
        if layer.weights is not None and layer.weights is study.model.graph.constants.get(name):
            scale = float(calibration.parameters(prepared, layer)[0].scales.max())
            values = np.arange(-LARGEST_CODE, LARGEST_CODE + 1.0) * scale
            found[name] = Steps(study.to, values, ", in the widest channel")
    return found.get


@cache
def _float_steps(to: str) -> Steps:
    every = np.arange(2**16, dtype=np.uint16).view(FLOATS[to]).astype(np.float32)
    return Steps(to, np.unique(every[np.isfinite(every)]).astype(np.float64))
