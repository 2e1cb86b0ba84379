"""Saying what a tensor's codes stand for, in a format that keeps this on the tensor."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from opscope.engine.analysis.infer import Analysis
from opscope.engine.dialects.registry import dialect
from opscope.engine.editing.base import Edit, Recorded
from opscope.engine.editing.parsing import element_type
from opscope.engine.editing.scopes import find_tensor
from opscope.engine.errors import EditError, GraphError
from opscope.engine.graph.model import Model
from opscope.engine.graph.scaling import Scaling


@dataclass(frozen=True)
class SetQuantisation(Edit):
    """A constant keeps its codes. `dtype` is needed only where nothing else tells it."""

    tensor: str
    scales: tuple[float, ...]
    zero_points: tuple[int, ...] = (0,)
    axis: int = 0
    dtype: str | None = None

    recorded_as = Recorded("set_quantisation", ("tensor", "scales", "zero_points", "axis", "dtype"))

    @property
    def title(self) -> str:
        return f"Set the quantisation of {self.tensor}"

    def apply(self, model: Model) -> Model:
        if not dialect(model.dialect).scales_tensors:
            raise EditError("in this format scales are the inputs of nodes; edit those constants")
        scope = find_tensor(model, self.tensor)
        graph = scope.graph
        layout = Analysis(model, graph=graph).settled()[0].layout(self.tensor)
        old = graph.quantisation.get(self.tensor)
        dtype = layout.dtype if layout else None
        if graph.producer(self.tensor) and dtype is None:
            dtype = old.dtype if old else np.dtype(np.int8)
        if graph.producer(self.tensor) and self.dtype:
            dtype = element_type(self.dtype)
        if dtype is None or "int" not in dtype.name:
            raise EditError(f"'{self.tensor}' is {dtype}, and only whole numbers can be codes")
        if len(self.zero_points) not in (1, len(self.scales)):
            raise EditError(f"expected one zero point or {len(self.scales)}, as there are scales")
        limits = Scaling.of(dtype, 1).limits
        if not all(limits[0] <= x <= limits[1] and x == int(x) for x in self.zero_points):
            raise EditError(f"a zero point must be a whole number from {limits[0]} to {limits[1]}")
        if not self.scales or not all(1e-38 < scale < 1e38 for scale in self.scales):
            raise EditError("a scale must be a number above 0")
        shape = layout.shape if layout else None
        axis = self.axis + len(shape or ()) * (self.axis < 0)
        scaling = Scaling.of(dtype, self.scales, self.zero_points, max(axis, 0))
        try:
            if shape is not None:
                scaling.shape_for(shape)
        except GraphError as error:
            raise EditError(f"in '{self.tensor}', {error}") from None
        scalings = {**graph.quantisation, self.tensor: scaling}
        return scope.with_graph(graph.with_fields(quantisation=scalings))
