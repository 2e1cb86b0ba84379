"""The part of a fused layer that comes after its sums."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from opscope.engine.graph.stored import Array
from opscope.engine.kernels.arrays import readable
from opscope.engine.kernels.finish import NO_CURVE, NOTHING, Finish, finish_settings
from opscope.engine.ops.elementwise.activations import KERNEL_CODES, Activation


@dataclass(frozen=True)
class Epilogue:
    """The settings of a `Finish`. Its arrays are the layer's operands."""

    low: float = -math.inf
    high: float = math.inf
    curve: Activation | None = None
    bias_first: bool = False

    @cached_property
    def _settings(self) -> Any:
        if self.curve is None:
            return finish_settings(self.low, self.high, NO_CURVE, bias_first=self.bias_first)
        code = KERNEL_CODES[self.curve.function]
        return finish_settings(
            self.low, self.high, code, self.curve.alpha, self.curve.beta, self.bias_first
        )

    def finish(self, scale: Array | None, bias: Array | None, after: Array | None) -> Finish:
        scale, bias, after = (NOTHING if x is None else readable(x) for x in (scale, bias, after))
        return Finish(scale, bias, after, self._settings)
