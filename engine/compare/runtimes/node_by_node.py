"""Holds each of a runtime's kernels against ours on its own inputs: is it rounding, or a fault?

Two sound integer kernels may round a result to neighbouring codes. Later layers spread that, so the
outputs alone cannot tell.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from opscope.engine.compare.metrics import Errors, logical, measure
from opscope.engine.compare.outputs import OutputCheck
from opscope.engine.compare.own_error import redone, span_of, stands_out
from opscope.engine.compare.pairs import Pairs
from opscope.engine.compare.references import Reference
from opscope.engine.compare.sides import Run
from opscope.engine.compare.tolerance import QUANTISED, RELATIVE, is_above_rounding
from opscope.engine.graph.node import Node
from opscope.engine.graph.scaling import Scaling
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.evaluate import run_plain
from opscope.engine.ops.integer.coded import Coded

# By the size of a code: what one node's rounding reaches, and what counts as a few at an output.
_ROUNDED_CODES, _FEW_CODES = {1: 2, 2: 32}, {1: 16, 2: 256}
# Rounding moves at most every other code one way. A wrong zero point moves them all.
_MOST_SHIFT, _LEAST_FOR_SHIFT = 0.75, 32
_MARGIN = 4  # times what our own rounding of a dynamic-range layer's input does


class Slip(NamedTuple):
    """How a node's result differs, given the same inputs. `codes` is 0 for one that has none."""

    node: Node
    tensor: str
    errors: Errors
    codes: int
    is_rounding: bool

    def __str__(self) -> str:
        if self.errors.mismatch or self.errors.nonfinite:
            return self.errors.mismatch or "its NaN or Inf differ"
        size = f"up to {_codes(self.codes)}" if self.codes else f"{self.errors.overall:.1%}"
        return f"its result is off by {size}"


def slips(run: Run, reference: Reference) -> list[Slip] | None:
    """Those beyond a float's last bits, in order. None if some node cannot be checked."""
    pairs, found = Pairs(run, reference, {}), []
    pairs.tainted.update(pairs.twins)
    for name in pairs.twins:
        span = span_of(pairs, name)
        if (ours := logical(redone(pairs, name, span))) is None:
            return None
        theirs = pairs.theirs(name, ours)
        errors, node = measure(ours, theirs), span.nodes[-1]
        scaling = run.graph_index.graph.quantisation.get(name)
        if errors.is_zero:
            continue
        if errors.mismatch or errors.nonfinite:
            found.append(Slip(node, name, errors, 0, False))
        elif scaling:
            found.append(Slip(node, name, errors, *_in_codes(ours - theirs, scaling)))
        elif isinstance(op := run.analysis.binder.bind(node).op, Coded):
            if is_above_rounding(errors, "float32"):
                is_rounding = _is_rounded_input(pairs, node, op, ours, theirs)
                found.append(Slip(node, name, errors, 0, is_rounding))
        elif stands_out(pairs, name, span, errors):
            found.append(Slip(node, name, errors, 0, False))
    return found


def rounding_sentence(found: list[Slip], nodes: int, title: str) -> str:
    codes = max(slip.codes for slip in found)
    sizes = [f"by at most {_codes(codes)}"] * bool(codes)
    sizes += ["by how they round a float input to codes"] * any(not slip.codes for slip in found)
    return (
        f"{title} differs by rounding, and not by a fault. Given the same inputs, {len(found):,} "
        f"of {nodes:,} nodes are off {' or '.join(sizes)}, and later layers spread that. "
        f"The first is {found[0].node.type} '{found[0].node.label}'."
    )


def slight_rounding(check: OutputCheck, run: Run) -> str:
    """The words for an output that rounding has moved only a little; else nothing."""
    errors, graph = check.errors, run.graph_index.graph
    if errors.is_zero or errors.mismatch or errors.nonfinite or (check.top and check.top.changed):
        return ""
    scaling, node = graph.quantisation.get(check.name), graph.producer(check.name)
    if not scaling and node and run.graph_index.kind(node) == "quantiser":
        scaling = graph.quantisation.get(node.inputs[0])
    if scaling and scaling.is_per_tensor:
        codes = round(errors.absolute / float(scaling.scale))
        if codes <= _FEW_CODES.get(scaling.dtype.itemsize, 0):
            return f"{_codes(codes)} of rounding"
    return "rounding" if errors.relative <= 2 * RELATIVE[QUANTISED] else ""


def _in_codes(difference: Any, scaling: Scaling) -> tuple[int, bool]:
    steps = np.rint(difference / scaling.spread(difference.shape)[0])
    most, allowed = int(np.abs(steps).max()), _ROUNDED_CODES.get(scaling.dtype.itemsize, 2)
    is_shifted = steps.size >= _LEAST_FOR_SHIFT and abs(steps.mean()) > _MOST_SHIFT * allowed / 2
    return most, most <= allowed and not is_shifted


def _is_rounded_input(pairs: Pairs, node: Node, op: Coded, ours: Any, theirs: Any) -> bool:
    """Kernels choose a dynamic range in different ways, so both are held against no rounding."""
    read = pairs.reference.side.stored
    operands = [
        x.array if isinstance(x, Tensor) else logical(read(x)) if x else None
        for x in pairs.run.analysis.binder.bind(node).operands
    ]
    exact = run_plain(Coded(op.real, op.inputs, None), Context(), *operands)
    own, its = measure(ours, exact), measure(theirs, exact)
    return its.overall <= _MARGIN * own.overall or not is_above_rounding(its, QUANTISED)


def _codes(count: int) -> str:
    return f"{count:,} code{'s' * (count != 1)}"
