"""Making an input take pictures as programs hold them, with their preparation inside the model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opscope.engine.analysis.trace import Rewrite
from opscope.engine.dialects.structure import identity_key
from opscope.engine.editing import rewiring
from opscope.engine.editing.base import Recorded, WholeModelEdit
from opscope.engine.editing.opsets import require_onnx
from opscope.engine.editing.scopes import Scope, free_name, node_names
from opscope.engine.errors import EditError, NotFoundError
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.graph import by_id
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node
from opscope.engine.graph.stored import Array
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.elementwise.binary import Binary
from opscope.engine.ops.elementwise.cast import Cast
from opscope.engine.ops.shape.shaping import Transpose

_CHANNEL_COUNTS = (1, 3, 4)
_TO_NHWC, _TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


@dataclass(frozen=True)
class AdaptInput(WholeModelEdit):
    """The old input becomes `(x / scale - mean) / std`. The scale is 255 for uint8, or else 1."""

    name: str
    nhwc: bool = False
    uint8: bool = False
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    scale: float | None = None

    recorded_as = Recorded("adapt_input", ("name", "nhwc", "uint8", "mean", "std", "scale"))

    @property
    def title(self) -> str:
        forms = ["NHWC"] * self.nhwc + ["uint8"] * self.uint8
        return f"Make {self.name} {' '.join(forms)}" if forms else f"Normalise {self.name} inside"

    def explained(self, model: Model) -> tuple[Model, Sequence[Rewrite]]:
        from opscope.engine.dialects.onnx.spelling import spelled

        require_onnx(model, "can have an input adapted")
        old, graph = self._layout(model), model.graph
        if not (steps := self._steps(old)):
            raise EditError("nothing would change: ask for NHWC, uint8 or a normalisation")
        around = _Names(Scope(model, graph).tensor_names() | node_names(model))
        nodes: list[Node] = []
        x, constants, rewrites = self.name, dict(graph.constants), []
        for word, reason, op, values in steps:
            label, inputs = around.free_name(f"{self.name}/{word}"), [x]
            if values is not None:
                inputs.append(around.free_name(f"{label}/by"))
                constants[inputs[-1]] = Tensor.of(values, old.dtype)
            node = Node(identity_key(model), label, label, tuple(inputs), (x := label,))
            nodes += spelled(op, node, node.op.version, around).nodes
            rewrites.append(Rewrite("input", reason, (), (label,)))
        shape: Any = old.shape
        new = Layout(
            np.dtype(np.uint8) if self.uint8 else old.dtype,
            tuple(shape[axis] for axis in _TO_NHWC) if self.nhwc else shape,
        )
        graph = rewiring.redirect(graph, {self.name: x})
        graph = graph.with_fields(
            nodes=by_id([*nodes, *graph.nodes.values()]),
            inputs={**graph.inputs, self.name: new},
            constants=constants,
            declared=rewiring.omit(graph.declared, {self.name}),
        )
        return replace(model, graph=graph), rewrites

    def as_before(self, model: Model, value: Array) -> Array:
        """What the model that it was applied to must be fed, to see the same as the new one."""
        old = self._layout(model)
        value = value.transpose(_TO_NCHW) if self.nhwc else value
        mean, std = self._per_channel(old)
        return np.ascontiguousarray((value / self._divisor - mean) / std, old.dtype)

    @property
    def _divisor(self) -> float:
        return (255.0 if self.uint8 else 1.0) if self.scale is None else self.scale

    def _layout(self, model: Model) -> Layout:
        if (layout := model.graph.required_inputs.get(self.name)) is None:
            raise NotFoundError(f"no input is named '{self.name}'")
        if self.name in model.graph.outputs:
            raise EditError(f"'{self.name}' is also an output, which would change with it")
        if layout.dtype is None or layout.container:
            raise EditError(f"'{self.name}' is not a tensor of a known type")
        if self.nhwc and (len(layout.shape or ()) != 4 or _channel_axis(layout) != 1):
            raise EditError(f"expected NCHW for '{self.name}', found {layout}")
        return layout

    def _per_channel(self, old: Layout) -> tuple[Array, Array]:
        """The mean and the deviation, shaped to broadcast against the old input."""
        terms = []
        for word, values, neutral in (("mean", self.mean, 0), ("std", self.std, 1)):
            array = np.array(values or [neutral], np.float64)
            if array.size == 1:
                terms.append(array.reshape(()))
                continue
            axis, shape = _channel_axis(old), old.shape or ()
            if len(shape) < 2 or (isinstance(shape[axis], int) and shape[axis] != array.size):
                raise EditError(f"expected a {word} for each channel of {old}, found {array.size}")
            terms.append(array.reshape(-1, *[1] * (len(shape) - 1 - axis)))
        numbers = np.array([*self.mean, *self.std, self._divisor])
        if not np.isfinite(numbers).all() or not numbers[len(self.mean) :].all():
            raise EditError("the mean, std and scale must be finite, and the last two not 0")
        return terms[0], terms[1]

    def _steps(self, old: Layout) -> list[tuple[str, str, Op, Array | None]]:
        mean, std = self._per_channel(old)
        shift, divisor = mean * self._divisor, std * self._divisor
        dtype: Any = old.dtype
        if (self.uint8 or shift.any() or (divisor != 1).any()) and dtype.kind != "f":
            raise EditError(f"expected floats to normalise, but '{self.name}' is {old.type_name}")
        steps: list[tuple[str, str, Op, Array | None]] = []
        if self.uint8:
            steps.append(("cast", f"bytes become {old.type_name}", Cast(dtype), None))
        if self.nhwc:
            steps.append(("nchw", "the channels move to axis 1", Transpose(_TO_NCHW), None))
        if shift.any():
            steps.append(("centred", "the mean is taken away", Binary("sub"), shift))
        if (divisor != 1).any():
            steps.append(("scaled", "it is divided by scale and std", Binary("div"), divisor))
        return steps


def picture_inputs(model: Model) -> list[str]:
    """The inputs of rank 4 or, failing those, all."""
    inputs = model.graph.required_inputs
    return [name for name, layout in inputs.items() if len(layout.shape or ()) == 4] or list(inputs)


def numbers_in(text: str, what: str) -> tuple[float, ...]:
    """As people type or paste a list of them."""
    try:
        return tuple(map(float, text.strip("[]() ").replace(",", " ").split()))
    except ValueError:
        raise EditError(f"expected numbers such as 0.5,0.5,0.5 as {what}, found '{text}'") from None


def _channel_axis(layout: Layout) -> int:
    """The last axis if only that looks like colours; otherwise the one after the batch."""
    shape = layout.shape or ()
    first = 0 if len(shape) == 3 and shape[0] == 3 else 1
    is_last = (
        len(shape) > 2 and shape[-1] in _CHANNEL_COUNTS and shape[first] not in _CHANNEL_COUNTS
    )
    return len(shape) - 1 if is_last else first


class _Names:
    """Surroundings for nodes that are spelled alike whatever they read."""

    def __init__(self, taken: set[str]) -> None:
        self._taken = taken

    def known(self, name: str) -> Fact:
        return Fact.unknown("it is new")

    def array(self, name: str) -> None:
        return None

    def is_read(self, name: str) -> bool:
        return True

    def free_name(self, wanted: str) -> str:
        return free_name(wanted, self._taken)
