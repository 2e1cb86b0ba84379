"""Edits of constants."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opscope.engine import limits
from opscope.engine.editing import rewiring
from opscope.engine.editing.base import Edit, Recorded
from opscope.engine.editing.parsing import (
    converted,
    element_type,
    is_integral,
    parse_number,
    plain_dims,
)
from opscope.engine.editing.scopes import check_new_name, find_node, free_name, scope_named
from opscope.engine.editing.values import find_constant, with_constant
from opscope.engine.editing.wiring import Connect
from opscope.engine.errors import EditError
from opscope.engine.graph.model import Model
from opscope.engine.graph.stored import Array
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.primitives import filled

FILLERS = ("zero", "one", "xavier")


@dataclass(frozen=True)
class AddConstant(Edit):
    """With a `node`, it is connected to that node's input `slot`."""

    name: str
    tensor: Tensor
    node: str | None = None
    slot: int | str | None = None
    graph: str = ""

    recorded_as = Recorded("add_constant", ("name", "tensor", "node", "slot", "graph"))

    @property
    def title(self) -> str:
        return f"Add the constant {self.name}"

    def apply(self, model: Model) -> Model:
        scope = find_node(model, self.node)[0] if self.node else scope_named(model, self.graph)
        check_new_name(self.name, scope.tensor_names(), "tensor")
        constants = {**scope.graph.constants, self.name: self.tensor}
        model = scope.with_graph(scope.graph.with_fields(constants=constants))
        return Connect(self.name, self.node, self.slot).apply(model) if self.node else model


@dataclass(frozen=True)
class SetElement(Edit):
    name: str
    index: tuple[int, ...]
    value: Any
    graph: str = ""

    recorded_as = Recorded("set_element", ("name", "index", "value", "graph"))

    @property
    def title(self) -> str:
        return f"Set {self.name}{list(self.index)} to {self.value}"

    def apply(self, model: Model) -> Model:
        scope, tensor = find_constant(model, self.name, self.graph)
        axes = zip(self.index, tensor.shape, strict=False)
        if len(self.index) != len(tensor.shape) or not all(-n <= i < n for i, n in axes):
            raise EditError(f"'{self.name}' is {tensor.layout}, so it has no {list(self.index)}")
        array = tensor.array.copy()
        if tensor.dtype.hasobject:
            array[self.index] = str(self.value)
        else:
            number = np.asarray(
                parse_number(self.value) if isinstance(self.value, str) else self.value
            )
            if number.ndim or number.dtype.hasobject:
                raise EditError(f"{tensor.dtype} cannot hold the value {self.value}")
            array[self.index] = converted(number, tensor.dtype)
        return with_constant(scope, self.name, _holding(array))


@dataclass(frozen=True)
class FillTensor(Edit):
    name: str
    filler: str
    graph: str = ""

    recorded_as = Recorded("fill_tensor", ("name", "filler", "graph"))

    @property
    def title(self) -> str:
        return f"Fill {self.name} with {self.filler}"

    def apply(self, model: Model) -> Model:
        scope, tensor = find_constant(model, self.name, self.graph)
        dtype, shape = tensor.dtype, tensor.shape
        if self.filler not in FILLERS:
            raise EditError(f"'{self.filler}' is not a filler; they are {', '.join(FILLERS)}")
        if dtype.hasobject or (self.filler == "xavier" and is_integral(dtype)):
            raise EditError(f"'{self.name}' is {tensor.layout}, which {self.filler} cannot fill")
        if self.filler == "xavier":
            array = filled("xavier", shape, np.dtype(np.float32)).astype(dtype)
        else:
            array = np.full(shape, self.filler == "one", dtype)
        return with_constant(scope, self.name, _holding(array))


@dataclass(frozen=True)
class CastTensor(Edit):
    """Fractions are cut off for a whole-number type. A value out of its range is refused."""

    name: str
    dtype: str
    graph: str = ""

    recorded_as = Recorded("cast_tensor", ("name", "dtype", "graph"))

    @property
    def title(self) -> str:
        return f"Convert {self.name} to {self.dtype}"

    def apply(self, model: Model) -> Model:
        scope, tensor = find_constant(model, self.name, self.graph)
        array, dtype = tensor.array, element_type(self.dtype)
        if dtype.hasobject:
            array = array.astype(str).astype(object)
        else:
            if array.dtype.hasobject:
                array = np.reshape([float(parse_number(text)) for text in array.flat], array.shape)
            if dtype.kind == "b":
                array = array != 0
            elif is_integral(dtype) and not is_integral(array.dtype):
                array = np.trunc(array.real.astype(np.float64))
            elif array.dtype.kind not in "biufc":  # narrow types have no casts between them
                array = array.astype(np.float32)
            array = converted(np.asarray(array), dtype)
        return with_constant(scope, self.name, _holding(array))


@dataclass(frozen=True)
class ReshapeTensor(Edit):
    """As many elements are rearranged. Otherwise each axis is cut, or extended with zeros."""

    name: str
    dims: tuple[int | str | None, ...]
    graph: str = ""

    recorded_as = Recorded("reshape_tensor", ("name", "dims", "graph"))

    @property
    def title(self) -> str:
        return f"Reshape {self.name}"

    def apply(self, model: Model) -> Model:
        scope, tensor = find_constant(model, self.name, self.graph)
        shape = self._shape(tensor.size)
        limits.RANK.check(len(shape), f"'{self.name}'")
        limits.TENSOR_BYTES.check(math.prod(filter(None, shape)) * tensor.dtype.itemsize)
        if math.prod(shape) == tensor.size:
            return with_constant(scope, self.name, _holding(tensor.array.reshape(shape)))
        dtype = tensor.dtype
        array = np.full(shape, "", dtype) if dtype.hasobject else np.zeros(shape, dtype)
        same_rank = array.ndim == len(tensor.shape)
        old, new = (tensor.array, array) if same_rank else (tensor.array.ravel(), array.reshape(-1))
        shared = tuple(slice(min(a, b)) for a, b in zip(old.shape, new.shape, strict=True))
        new[shared] = old[shared]
        return with_constant(scope, self.name, _holding(array))

    def _shape(self, count: int) -> tuple[int, ...]:
        dims = plain_dims(self.dims)
        known = [dim for dim in dims if isinstance(dim, int)]
        rest = math.prod(known)
        if dims.count(None) == len(dims) - len(known) == 1 and rest and count % rest == 0:
            return tuple(dim if isinstance(dim, int) else count // rest for dim in dims)
        if len(known) < len(dims):
            raise EditError(f"a constant needs whole sizes, or one -1 that fits its {count} values")
        return tuple(known)


@dataclass(frozen=True)
class UnshareTensor(Edit):
    """Give one reader a copy of its own."""

    name: str
    node: str
    copy: str | None = None

    recorded_as = Recorded("unshare_tensor", ("name", "node", "copy"))

    @property
    def title(self) -> str:
        return f"Copy {self.name} for {self.node}"

    def apply(self, model: Model) -> Model:
        scope, node = find_node(model, self.node)
        if self.name not in node.reads:
            raise EditError(f"'{self.node}' does not read '{self.name}'")
        _, tensor = find_constant(model, self.name, scope.name)
        name = copy_name(self.name, scope.tensor_names()) if self.copy is None else self.copy
        check_new_name(name, scope.tensor_names(), "tensor")
        graph = scope.graph.with_nodes([rewiring.reading(node, {self.name: name})])
        scales = {name: own} if (own := graph.quantisation.get(self.name)) else {}
        graph = replace(
            graph,
            constants={**graph.constants, name: tensor},
            quantisation={**graph.quantisation, **scales},
        )
        return scope.with_graph(rewiring.without_unread_constants(graph, [self.name]))


def copy_name(name: str, taken: set[str]) -> str:
    return free_name(f"{name}_copy", taken)


def _holding(array: Array) -> Tensor:
    """Without the copy that `Tensor.of` makes."""
    return Tensor(array.dtype, array.shape, lambda: array)
