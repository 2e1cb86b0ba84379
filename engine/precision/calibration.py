"""What int8 takes from the runs: a range for each tensor, and the means of each layer's input."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from opscope.engine.errors import EditError
from opscope.engine.graph.stored import Array, Stored
from opscope.engine.ops.core.channel_blocks import lanes_of
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.values import plain
from opscope.engine.precision.layers import Layer, bias_name, joined_parts
from opscope.engine.precision.preparing import Prepared
from opscope.engine.precision.ranges import STEPS, Range, Spread
from opscope.engine.precision.weights import Coded, coded_weights, mean_shift
from opscope.engine.runtime.machine import Machine

_UNLIKE = 64  # times. The smaller of two such tensors would get four steps of a range they shared


class Calibration:
    """`means` is by layer. Users' records and scripts hold the form that `record` gives."""

    def __init__(self, ranges: Mapping[str, Range], means: Mapping[str, Array]) -> None:
        self.ranges, self.means = ranges, means
        self._coded: dict[Layer, tuple[Coded, Array | None]] = {}

    @classmethod
    def of(cls, record: Mapping[str, Any] | None) -> Calibration:
        if record is None:
            raise EditError("int8 needs a calibration; pass the result of `precision` instead")
        try:
            ranges = {
                n: Range(float(step), int(zero)) for n, (step, zero) in record["ranges"].items()
            }
            means = {n: np.asarray(x, np.float32) for n, x in record["means"].items()}
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise EditError("the calibration is not one that `precision` made") from error
        for name, (step, zero) in ranges.items():
            if not (0 < step < np.inf and 0 <= zero <= STEPS):
                raise EditError(f"the calibration of '{name}' has no valid step and zero point")
        return cls(ranges, means)

    def record(self) -> dict[str, Any]:
        return {"ranges": {n: list(x) for n, x in self.ranges.items()}, "means": dict(self.means)}

    def parameters(self, prepared: Prepared, layer: Layer) -> tuple[Coded, Array | None]:
        """Its weights as codes, and its corrected bias if it has a place for one."""
        if layer not in self._coded:
            name = bias_name(layer)
            bias = prepared.model.graph.constants[name].array if name else None
            coded = coded_weights(layer, bias, self.ranges[layer.inputs[0]].step)
            if layer.bias and (means := self.means.get(layer.node.label)) is not None:
                try:
                    shift = mean_shift(layer, coded, means)
                except ValueError as error:
                    cause = f"the calibration was made for other weights of '{layer.node.label}'"
                    raise EditError(cause) from error
                bias = -shift if bias is None else bias - shift
            self._coded[layer] = coded, bias
        return self._coded[layer]


class Calibrator:
    """Watches finished runs of the prepared model."""

    def __init__(self, prepared: Prepared, layers: Mapping[str, Layer]) -> None:
        self._layers = layers
        self._spreads = {name: Spread() for layer in layers.values() for name in layer.tensors}
        self._parts = {name: joined_parts(prepared, name) for name in self._spreads}
        self._reaches = {part: 0.0 for parts in self._parts.values() for part in parts}
        self._sums: dict[str, Any] = defaultdict(float)
        self._counts: dict[str, int] = defaultdict(int)

    def watch(self, machine: Machine) -> None:
        def numbers(name: str) -> Array:
            value = machine.value(machine.slot(name))
            return value.buffer if isinstance(value, Stored) else value  # its spare lanes hold 0

        for name, spread in self._spreads.items():
            spread.add(numbers(name))
        for name, reach in self._reaches.items():
            own = self._spreads.get(name)
            found = own.reach if own else float(np.abs(numbers(name)).max(initial=0))
            self._reaches[name] = max(reach, found)
        for label, layer in self._layers.items():
            if layer.bias:
                x = machine.value(machine.slot(layer.inputs[0]))
                axis, size = layer.input_axis % x.ndim, math.prod(x.shape)
                if size:
                    self._sums[label] += _channel_sums(machine.store.context, x, axis)
                    self._counts[label] += size // x.shape[axis]

    def calibration(self) -> Calibration:
        ranges = {name: x.best() for name, x in self._spreads.items() if x.is_finite}
        means = {n: (x / self._counts[n]).astype(np.float32) for n, x in self._sums.items()}
        return Calibration(ranges, {n: x for n, x in means.items() if np.isfinite(x).all()})

    def obstacles(self) -> dict[str, str]:
        """By layer, why it must stay in float."""
        found = {}
        for label, layer in self._layers.items():
            for name in layer.tensors:
                reaches = [x for part in self._parts[name] if (x := self._reaches[part])]
                if not self._spreads[name].is_finite:
                    found[label] = f"'{name}' holds NaN, infinity or a mask"
                elif reaches and max(reaches) > _UNLIKE * min(reaches):
                    found[label] = (
                        f"'{name}' joins tensors that reach {min(reaches):.3g} and "
                        f"{max(reaches):.3g}, which cannot share a range"
                    )
            if layer.weights is not None and not np.isfinite(layer.weights.array).all():
                found[label] = "its weights hold NaN or infinity"
        return found


def _channel_sums(ctx: Context, x: Array | Stored, axis: int) -> Array:
    if isinstance(x, Stored) and axis == 1 and (lanes := lanes_of(x)):
        blocks = x.buffer.reshape(x.shape[0], -(-x.shape[1] // lanes), -1, lanes)
        sums = np.ones(blocks.shape[2], np.float32) @ blocks
        return sums.sum(0, np.float64).reshape(-1)[: x.shape[1]]
    rows = plain(ctx, x).reshape(math.prod(x.shape[:axis]), x.shape[axis], -1)
    return np.einsum("ijk->j", rows).astype(np.float64)
