"""Computes once what several nodes compute alike."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable
from functools import cache
from typing import Any

from opscope.engine.dialects.base import Operand
from opscope.engine.graph.node import Node
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core.base import ControlOp
from opscope.engine.simplify.rewriter import SourceRewriter


def merge_duplicates(rewriter: SourceRewriter) -> None:
    @cache
    def contents(operand: Operand) -> Hashable:
        array = rewriter.array(operand) if operand else None
        if array is None or array.dtype.hasobject:
            return operand
        return array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest()

    def identity(node: Node, is_exact: bool) -> Hashable:
        """Weights are read only for nodes that are alike in all else."""

        def operand_key(operand: Any) -> Hashable:
            tensor = rewriter.tensor(operand) if operand else None
            return operand if tensor is None else contents(operand) if is_exact else tensor.layout

        settings = [
            (name, operand_key(value) if isinstance(value, Tensor) else repr(value))
            for name, value in sorted(node.attributes.items())
        ]
        return node.op, *settings, *map(operand_key, node.inputs), tuple(map(bool, node.outputs))

    alike: dict[Hashable, list[Node]] = {}
    for node, op in rewriter.nodes():
        if op is None or not op.pure or isinstance(op, ControlOp) or op.writes_state:
            continue
        earlier = alike.setdefault(identity(node, False), [])
        twin = next(
            (each for each in earlier if identity(each, True) == identity(node, True)), None
        )
        if twin is None:
            earlier.append(node)
        elif rewriter.pinned.isdisjoint(node.outputs):
            rewriter.hand_over("duplicate", "another node computes the same", node, twin.outputs)
