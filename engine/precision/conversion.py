"""One interface to the writers of the float types and of int8."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Set
from functools import cached_property
from typing import Any

from opscope.engine.analysis.trace import Rewrite
from opscope.engine.errors import EditError
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node
from opscope.engine.precision.calibration import Calibration
from opscope.engine.precision.casts import with_casts
from opscope.engine.precision.edit import Written
from opscope.engine.precision.layers import find_layers
from opscope.engine.precision.preparing import Prepared
from opscope.engine.precision.qdq import with_codes
from opscope.engine.precision.sides import Sides
from opscope.engine.precision.types import INT8, target_named


class Conversion:
    """`candidates` are the nodes that are narrow unless kept. int8 needs `calibration` set."""

    def __init__(self, model: Model, to: str) -> None:
        self.to = target_named(to)
        self.prepared = Prepared(model, self.to)
        self.calibration = Calibration({}, {})
        self.sides = None if self.to == INT8 else Sides(self.prepared)
        self.layers = {} if self.sides else find_layers(self.prepared)
        self.candidates: dict[str, Node] = (
            self.sides.computing if self.sides else {k: x.node for k, x in self.layers.items()}
        )
        if not self.candidates:
            what = "convolution or matrix product in its main graph" if self.to == INT8 else "node"
            raise EditError(f"the model has no float32 {what} that could compute in {self.to}")

    def keepable(self, labels: Iterable[str]) -> frozenset[str]:
        """Of the source's nodes, those that keeping makes a difference to, by their names here."""
        return frozenset().union(*map(self.prepared.heirs, labels)) & self._keepable

    @cached_property
    def _keepable(self) -> set[str]:
        prepared = self.prepared
        if self.sides:
            return {node.label for _, node in prepared.model.walk() if node.id in self.sides.ports}
        nodes = prepared.model.graph.nodes.values()
        return {*self.layers, *(node.label for node in nodes if prepared.op(node).kind == "add")}

    def write(self, kept: Set[str]) -> Written:
        prepared = self.prepared
        if self.sides:
            model = with_casts(prepared, self.sides, kept)
        else:
            model = with_codes(prepared, self.layers, self.calibration, kept)
        narrow = tuple(label for label in self.candidates if label not in kept)
        wide = tuple(label for label in self.candidates if label in kept)
        rewrites = [Rewrite(self.to, f"{len(narrow)} nodes compute in {self.to}", narrow, narrow)]
        rewrites += [Rewrite(self.to, "it is kept in float32", (x,), declined=True) for x in wide]
        return Written(prepared.source, model, [*prepared.rewrites, *rewrites])


def convert(
    model: Model, to: str, keep: Iterable[str], calibration: Mapping[str, Any] | None
) -> Written:
    given = Calibration.of(calibration) if target_named(to) == INT8 else None
    conversion = Conversion(model, to)
    conversion.calibration = given or conversion.calibration
    return conversion.write(conversion.prepared.labels(keep))
