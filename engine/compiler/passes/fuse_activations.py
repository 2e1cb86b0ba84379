"""Exporters order and group an activation's factors freely, so matching goes by algebra.

Each form is `outer(x) * gate(inner(x)) + rest(x)`, where the three are polynomials in x.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Polynomial

from opscope.engine.compiler.patterns import (
    affine_of,
    bounds_of,
    function_of,
    is_float32,
    other_operand,
    scalar,
)
from opscope.engine.compiler.rewriter import Rewriter
from opscope.engine.compiler.stages import Pass
from opscope.engine.dialects.base import Operand
from opscope.engine.graph.node import Node
from opscope.engine.ops.elementwise.activations import Activation

_DEEPEST = 7  # nodes between x and the gate, or between the gate and the result
_ROOT = math.sqrt(2 / math.pi)


class _Form(NamedTuple):
    title: str
    activation: Activation
    gate: Any
    inner: tuple[float, ...]
    outer: tuple[float, ...]
    rest: tuple[float, ...] = (0,)


_HARD_SWISH = Activation("hard_swish")
_FORMS = (
    _Form("GELU", Activation("gelu"), "erf", (0, 0.5**0.5), (0, 0.5), (0, 0.5)),
    _Form(
        "GELU", Activation("gelu_tanh"), "tanh", (0, _ROOT, 0, 0.044715 * _ROOT), (0, 0.5), (0, 0.5)
    ),
    _Form("Swish", Activation("swish", 1.0), "sigmoid", (0, 1), (0, 1)),
    _Form("Swish", Activation("swish", 1.702), "sigmoid", (0, 1.702), (0, 1)),
    _Form("HardSwish", _HARD_SWISH, (0, 6), (3, 1), (0, 1 / 6)),
    _Form("HardSwish", _HARD_SWISH, (0, 1), (0.5, 1 / 6), (0, 1)),
)


def fuse_activations(rewriter: Rewriter) -> None:
    for node, op in rewriter.nodes():
        gate = bounds_of(rewriter, node) or function_of(rewriter, node)
        before = Polynomial([0, 1])
        if gate == "hard_sigmoid":
            gate, before = (0, 1), Polynomial([op.beta, op.alpha])
        forms = [form for form in _FORMS if form.gate == gate]
        if forms and is_float32(rewriter, node.outputs[0]):
            _fuse_first(rewriter, node, forms, before)


def _fuse_first(rewriter: Rewriter, gate: Node, forms: list[_Form], before: Polynomial) -> None:
    argument = rewriter.operands(gate)[0]
    for x in _ancestors(rewriter, argument):
        nodes = [gate]
        inner = _polynomial(rewriter, argument, x, nodes)
        for form in (f for f in forms if inner is not None and _close(before(inner), f.inner)):
            for last, outer, rest in _after(rewriter, gate, x, nodes):
                result = last.outputs[0]
                same_rank = rewriter.fact(result).ndim == rewriter.fact(x).ndim
                if not (_close(outer, form.outer) and _close(rest, form.rest) and same_rank):
                    continue
                nodes = list(dict.fromkeys(nodes))
                if refusal := rewriter.why_shared(nodes, result):
                    rewriter.decline(form.title, refusal, *nodes)
                else:
                    fused = rewriter.successor(last, form.activation, [x], None, form.title)
                    reason = f"{len(nodes)} nodes spell out {form.title}"
                    rewriter.replace(form.title, reason, nodes, [fused])
                return


def _close(found: Polynomial, wanted: tuple[float, ...]) -> bool:
    coefficients = found.trim().coef
    return len(coefficients) == len(wanted) and np.allclose(coefficients, wanted, 2e-6, 0)


def _ancestors(rewriter: Rewriter, operand: Operand) -> Iterator[Operand]:
    for _ in range(_DEEPEST):
        yield operand
        node = rewriter.producer(operand)
        if node is None or function_of(rewriter, node) not in ("add", "mul", "div", "pow"):
            return
        a, b = rewriter.operands(node)
        operand = a if scalar(rewriter, a) is None else b


def _polynomial(
    rewriter: Rewriter, operand: Operand, x: Operand, nodes: list[Node], depth: int = _DEEPEST
) -> Polynomial | None:
    """The operand as a polynomial in x, if it is one. The nodes on the way join `nodes`."""
    if operand == x:
        return Polynomial([0, 1])
    if (value := scalar(rewriter, operand)) is not None:
        return Polynomial([value])
    node = rewriter.producer(operand)
    function = function_of(rewriter, node)
    if node is None or not depth or function not in ("add", "mul", "div", "pow"):
        return None
    a, b = (_polynomial(rewriter, each, x, nodes, depth - 1) for each in rewriter.operands(node))
    if a is None or b is None:
        return None
    nodes.append(node)
    if function in ("add", "mul"):
        return a + b if function == "add" else a * b
    if b.degree() or not b.coef[0]:
        return None
    if function == "div":
        return a / b.coef[0]
    return a ** int(b.coef[0]) if b.coef[0] in (2, 3) and a.degree() == 1 else None


def _after(
    rewriter: Rewriter, node: Node, x: Operand, nodes: list[Node]
) -> Iterator[tuple[Node, Polynomial, Polynomial]]:
    """Each node down the chain after the gate, with its value as outer * gate + rest."""
    outer, rest = Polynomial([1]), Polynomial([0])
    for _ in range(_DEEPEST):
        name = node.outputs[0]
        if len(readers := rewriter.readers(name)) != 1:
            return
        (node,) = readers
        if (terms := affine_of(rewriter, node, name)) and terms[0].size == terms[1].size == 1:
            outer, rest = outer * terms[0].item(), rest * terms[0].item() + terms[1].item()
        elif function_of(rewriter, node) == "mul":
            factor = _polynomial(rewriter, other_operand(rewriter, node, name), x, nodes)
            if factor is None:
                return
            outer, rest = outer * factor, rest * factor
        else:
            return
        nodes.append(node)
        yield node, outer, rest


PASS = Pass(
    "fuse_activations",
    "Fuse spelled-out activations",
    "Makes one node of the arithmetic that spells out GELU, Swish or HardSwish.",
    fuse_activations,
)
