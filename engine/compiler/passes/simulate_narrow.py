"""Computes narrow tensors in float32, with the rounding as a step that a kernel can take in."""

from __future__ import annotations

from typing import Any

import numpy as np

from opscope.engine.compiler.passes.trim import trim
from opscope.engine.compiler.patterns import bounds_of, is_float32
from opscope.engine.compiler.rewriter import Rewriter
from opscope.engine.compiler.stages import Pass
from opscope.engine.dialects.base import Operand
from opscope.engine.errors import OpscopeError
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.node import Node
from opscope.engine.ops.convolution.conv import Conv
from opscope.engine.ops.convolution.pooling import MaxPool
from opscope.engine.ops.core.base import ControlOp
from opscope.engine.ops.core.evaluate import infer_op
from opscope.engine.ops.core.image_grids import FLOAT32
from opscope.engine.ops.elementwise.activations import Activation
from opscope.engine.ops.elementwise.cast import Cast
from opscope.engine.ops.quantised.quantize import LOWEST_BYTE, Dequantize, Quantize

_HALF = np.dtype(np.float16)


def simulate_narrow(rewriter: Rewriter) -> None:
    for node, op in rewriter.nodes(Dequantize):
        _join_pair(rewriter, node, op)
    # Elsewhere little fuses, and the weights would take twice the memory for nothing.
    if any(_is_half(rewriter, node.outputs[0]) for node, _ in rewriter.nodes(Conv)):
        widening = _Widening(rewriter)
        for node, op in rewriter.nodes():
            widening.take(node, op)
    if rewriter.rewrites:
        trim(rewriter)


def _join_pair(rewriter: Rewriter, node: Node, op: Dequantize) -> None:
    codes = rewriter.operands(node)[0]
    coder = rewriter.producer(codes)
    if coder is None or type(rewriter.op(coder)) is not Quantize or type(op) is not Dequantize:
        return
    x, lowest = rewriter.operands(coder)[0], LOWEST_BYTE.get(rewriter.fact(codes).dtype)
    if lowest is None or rewriter.is_constant(x) or rewriter.op(coder).precision is not None:
        return
    steps = _steps_of(rewriter, coder)
    if steps and steps == _steps_of(rewriter, node) and is_float32(rewriter, x):
        if not is_float32(rewriter, node.outputs[0]):
            return
        rounding = Activation("round_to_byte", steps[0], lowest - steps[1])
        joined = rewriter.successor(node, rounding, [x], node_type="Round")
        rewriter.replace("round", "its codes only round a tensor to 256 levels", [node], [joined])


def _steps_of(rewriter: Rewriter, node: Node) -> tuple[float, int] | None:
    """Its one constant scale and zero point."""
    _, scale, zero = rewriter.operands(node, 3)
    scales, zeros = rewriter.array(scale), rewriter.array(zero) if zero else np.zeros(1)
    if scales is None or zeros is None or scales.size != 1 or scales.dtype != FLOAT32:
        return None
    return (scales.item(), int(zeros.item())) if 0 < scales.item() < np.inf else None


def _is_half(rewriter: Rewriter, operand: Operand) -> bool:
    return bool(operand) and rewriter.layout(operand).dtype == _HALF


class _Widening:
    """A widened node still gives its float16 tensor, by a Cast that goes if nothing reads it."""

    def __init__(self, rewriter: Rewriter) -> None:
        self._rewriter = rewriter
        self._wide: dict[Operand, str] = {}  # float32 tensors of the same values
        self._unrounded: dict[Operand, str] = {}

    def take(self, node: Node, op: Any) -> None:
        rewriter, added = self._rewriter, list[Node]()
        if not self._suits(node, op):
            return
        operands, result = rewriter.operands(node), node.outputs[0]
        is_exact = op.moves_data or isinstance(op, MaxPool)
        if (bounds := bounds_of(rewriter, node)) and all(np.float16(x) == x for x in bounds):
            # Rounding keeps the order of numbers, so it may as well follow the clip.
            op, operands = Activation("clamp", *bounds), operands[:1]
            is_exact = operands[0] not in self._unrounded
            operands = [self._unrounded.get(operands[0], operands[0])]
        elif not (op.widens or (is_exact and operands[0] in self._wide)):
            return
        facts = [self._widened_fact(x) if x else None for x in operands]
        try:
            (fact,) = infer_op(op, facts, 1)
        except OpscopeError:
            return
        if fact.dtype != FLOAT32:
            return
        operands = [self._widened(node, x, added) for x in operands]
        wide = rewriter.new_name(f"{result}:float32", fact)
        added.append(rewriter.successor(node, op, operands, [wide], attributes=node.attributes))
        if not is_exact:
            self._unrounded[result] = wide
            wide = rewriter.new_name(f"{result}:rounded", fact)
            rounding, label = Activation("round_to_half"), f"{node.label}:round"
            added.append(rewriter.new_node(rounding, "Round", label, added[-1].outputs, [wide]))
        self._wide[result] = wide
        added.append(rewriter.new_node(Cast(_HALF), "Cast", f"{node.label}:cast", [wide], [result]))
        rewriter.replace("float16", "it computes in float32, and then rounds", [node], added)

    def _suits(self, node: Node, op: Any) -> bool:
        rewriter = self._rewriter
        if op is None or not op.pure or op.limits_batch or isinstance(op, ControlOp):
            return False
        if not node.outputs or any(node.outputs[1:]) or rewriter.binder.bind(node).fallback:
            return False
        ends = node.outputs[0], next(iter(rewriter.operands(node)), "")
        return all(_is_half(rewriter, x) for x in ends) and not rewriter.is_constant(ends[0])

    def _widened_fact(self, operand: Operand) -> Fact:
        fact = self._rewriter.fact(operand)
        return Fact(fact.layout._replace(dtype=FLOAT32)) if fact.dtype == _HALF else fact

    def _widened(self, reader: Node, operand: Operand, added: list[Node]) -> Operand:
        rewriter = self._rewriter
        if _is_half(rewriter, operand) and operand not in self._wide:
            wanted = f"{operand if isinstance(operand, str) else reader.label}:float32"
            name = self._wide[operand] = rewriter.new_name(wanted, self._widened_fact(operand))
            added.append(rewriter.new_node(Cast(FLOAT32), "Cast", wanted, [operand], [name]))
        return self._wide.get(operand, operand)


PASS = Pass(
    "narrow",
    "Round in place of narrow types",
    "Keeps float16 and quantised tensors in float32, rounded to the same values.",
    simulate_narrow,
)
