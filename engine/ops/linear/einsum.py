"""Sums of products, written in Einstein's notation."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import Dim, differ, format_shape, product
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.stored import Array
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.checks import broadcast, checked_shape, common_type
from opscope.engine.ops.core.context import Context

_TERM = r"[A-Za-z]*+(\.\.\.[A-Za-z]*+)?"
_EQUATION = re.compile(rf"{_TERM}(,{_TERM})*(->{_TERM})?")


def _spell_out(term: str, hidden: int) -> list[str]:
    """A label for each axis. Those of an ellipsis are numbered from its right, to broadcast."""
    before, dots, after = term.partition("...")
    return [*before, *(f"...{n}" for n in range(hidden if dots else 0, 0, -1)), *after]


@dataclass(frozen=True)
class Einsum(Op):
    equation: str

    family: ClassVar[Family] = "arithmetic"

    def __post_init__(self) -> None:
        if not _EQUATION.fullmatch(self.equation.replace(" ", "")):
            raise GraphError(f"'{self.equation}' is not an equation such as 'ij,jk->ik'")

    def labels(self, operands: Sequence[Any]) -> tuple[list[list[str]], list[str]]:
        """The labels of each operand's axes, and of the result's."""
        left, arrow, right = self.equation.replace(" ", "").partition("->")
        terms = left.split(",")
        if len(terms) != len(operands):
            raise GraphError(f"its equation names {len(terms)} inputs, found {len(operands)}")
        inputs, most_hidden = [], 0
        for slot, (term, operand) in enumerate(zip(terms, operands, strict=True)):
            hidden = operand.ndim - len(term.replace(".", ""))
            inputs.append(_spell_out(term, hidden))
            if len(inputs[-1]) != operand.ndim:
                raise GraphError(
                    f"'{term}' does not fit a tensor of {format_shape(operand.shape)}",
                    [(slot, None)],
                )
            most_hidden = max(most_hidden, hidden)
        counts = Counter(filter(str.isalpha, left))
        if not arrow:
            right = "..." + "".join(sorted(label for label, n in counts.items() if n == 1))
        letters = right.replace(".", "")
        if len(set(letters) & counts.keys()) != len(letters):
            raise GraphError(f"each letter of '{right}' must be an input's, and appear only once")
        return inputs, _spell_out(right, most_hidden)

    def infer(self, *operands: Any) -> Fact:
        inputs, output = self.labels(operands)
        sizes: dict[str, Dim] = {}
        setters: dict[str, tuple[int, int]] = {}
        for slot, (labels, operand) in enumerate(zip(inputs, operands, strict=True)):
            for axis, (label, size) in enumerate(zip(labels, operand.shape, strict=True)):
                known = sizes.get(label, 1)
                if isinstance(known, int) and isinstance(size, int):
                    stretches = 1 in (known, size) and label not in labels[:axis]
                    if differ(known, size) and not stretches:
                        raise GraphError(
                            f"expected {known} on the axis '{label}', found {size}",
                            [setters[label], (slot, axis)],
                        )
                (sizes[label],) = broadcast([known], [size])
                if known == 1:
                    setters[label] = slot, axis
        return Fact.of(common_type(*operands), [sizes[label] for label in output])

    def multiply_adds(self, *facts: Fact) -> Dim:
        """Of two operands. With more, the count depends on the order of the products."""
        if len(facts) != 2:
            return 0
        left, right = self.labels(facts)[0]
        sizes = dict(zip(left + right, facts[0].shape + facts[1].shape, strict=True))
        return product(sizes.values())

    def run(self, ctx: Context, *operands: Array) -> Array:
        checked_shape(self, *operands)
        inputs, output = self.labels(operands)
        number = {x: i for i, x in enumerate(dict.fromkeys(x for term in inputs for x in term))}
        arguments: list[Any] = []
        for operand, labels in zip(operands, inputs, strict=True):
            arguments += operand, [number[label] for label in labels]
        result = np.einsum(*arguments, [number[x] for x in output], optimize=len(operands) > 1)
        return np.asarray(result, operands[0].dtype, order="C")
