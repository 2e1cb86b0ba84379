"""The tensors that have twins, and their values on both sides."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from opscope.engine.analysis.real_values import find_quantisation
from opscope.engine.compare.metrics import Errors, line_up, measure
from opscope.engine.compare.references import Reference
from opscope.engine.compare.sides import Run
from opscope.engine.compare.tensor_matching import Twin, comparable
from opscope.engine.compare.tolerance import EXACT, QUANTISED, coarsest, precision_of
from opscope.engine.errors import InternalError, NotFoundError, RunError


class Pairs:
    """`tainted` holds the tensors that differ, or that come without a twin from one that does."""

    def __init__(self, run: Run, reference: Reference, by_hand: Mapping[str, str]) -> None:
        self.run, self.reference = run, reference
        self.names, twins = comparable(run.graph_index), dict(reference.twins)
        for name, other in by_hand.items():
            if name not in self.names:
                raise NotFoundError(f"the model computes no tensor '{name}'")
            if other not in reference.names:
                raise NotFoundError(f"{reference.title} has no tensor '{other}'")
            twins[name] = Twin(other, "hand")
        self.twins = {name: twins[name] for name in self.names if name in twins}
        self.tainted: set[str] = set()
        self._precisions: dict[tuple[str, str], str] = {}

    def twin_name(self, name: str) -> str:
        return self.twins[name].name if name in self.twins else self.reference.inputs[name]

    def ours(self, name: str) -> Any:
        return self.run.real(name, self.run.stored(name))

    def values(self, name: str) -> tuple[Any, Any]:
        """The real values of a tensor and of its twin, with their axes in one order."""
        ours = self.ours(name)
        return ours, self.theirs(self.twin_name(name), ours)

    def errors(self, name: str) -> Errors:
        return measure(*self.values(name))

    def theirs(self, other: str, like: Any) -> Any:
        try:
            return line_up(like, self.reference.real(other))
        except InternalError:
            raise
        except RunError as error:
            raise RunError(error.node, f"in {self.reference.title}, {error.cause}") from error

    def precision(self, name: str, values: tuple[Any, Any] | None = None) -> str:
        """That of the coarsest numbers that the tensor or its twin came through."""
        key = name, self.twin_name(name)
        if key not in self._precisions:
            types = (getattr(x, "dtype", None) for x in values or self.values(name))
            own = coarsest(map(precision_of, types))
            upstream = self.run.graph_index.precision[name], self.reference.precision(key[1])
            if own != EXACT and self.run.graph_index.own_precision(name) == EXACT:
                own = QUANTISED  # codes, which were read as the values that they stand for
            self._precisions[key] = own if own == EXACT else coarsest([own, *upstream])
        return self._precisions[key]

    def differing_scales(self, name: str) -> list[str]:
        """Dynamic quantisation makes the scales from the data, so each side has its own.

        They may come later in the graph than their codes, so they are tainted here.
        """
        index = self.run.graph_index
        is_whole_numbers = index.own_precision(name) == EXACT
        coding = is_whole_numbers and find_quantisation(index.graph, name, index.analysis.binder)
        scales = coding.sources if coding else ()
        self.tainted.update(x for x in scales if x in self.twins and not self.errors(x).is_zero)
        differing = [x for x in scales if x in self.tainted]
        return differing if self.twins.keys() >= set(differing) else []

    def following(self, names: Iterable[str]) -> list[str]:
        """The nearest tensors downstream that have twins, in order."""
        graph, passed = self.run.graph_index.graph, list(names)
        seen, found = {*passed, ""}, list[str]()
        for name in passed:
            for made in (made for node in graph.readers(name) for made in node.outputs):
                if made not in seen and made not in self.run.graph_index.sizes:
                    seen.add(made)
                    (found if made in self.twins else passed).append(made)
        return sorted(found, key=lambda name: graph.topology.rank[graph.topology.producer[name]])
