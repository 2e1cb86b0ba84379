"""Reductions, running totals and the softmax family."""

from __future__ import annotations

import numpy as np

from opscope.engine.dialects.base import Binding
from opscope.engine.dialects.onnx.table import binds, literal
from opscope.engine.graph.node import Node
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.norm.softmax import Softmax
from opscope.engine.ops.reduction.reduce import ArgExtreme, Cumulative, Reduce

REDUCTIONS = {
    "ReduceSum": "sum",
    "ReduceMean": "mean",
    "ReduceMax": "max",
    "ReduceMin": "min",
    "ReduceProd": "prod",
    "ReduceL1": "l1",
    "ReduceL2": "l2",
    "ReduceSumSquare": "sum_square",
    "ReduceLogSum": "log_sum",
    "ReduceLogSumExp": "log_sum_exp",
}
SOFTMAXES = {"Softmax": "softmax", "LogSoftmax": "log_softmax", "Hardmax": "hardmax"}


@binds(*REDUCTIONS)
def reduce(node: Node) -> Op | Binding:
    get = node.attributes.get
    op = Reduce(REDUCTIONS[node.type], bool(get("keepdims", 1)), bool(get("noop_with_empty_axes")))
    return Binding(op, [node.inputs[0], literal(node, "axes")]) if "axes" in node.attributes else op


@binds("ArgMax", "ArgMin")
def arg_extreme(node: Node) -> Op:
    get = node.attributes.get
    keep, last = bool(get("keepdims", 1)), bool(get("select_last_index"))
    return ArgExtreme(node.type == "ArgMax", get("axis", 0), keep, last)


@binds("CumSum", "CumProd")
def cumulative(node: Node) -> Op:
    get, function = node.attributes.get, "sum" if node.type == "CumSum" else "prod"
    return Cumulative(function, bool(get("exclusive")), bool(get("reverse")))


@binds("LogCumSumExp")
def log_cum_sum_exp(node: Node) -> Binding:
    axis = Tensor.of(node.attributes.get("axis", 0), np.int64)
    return Binding(Cumulative("log_sum_exp"), [node.inputs[0], axis])


@binds(*SOFTMAXES)
def softmax(node: Node) -> Op:
    old = node.op.version < 13
    return Softmax(node.attributes.get("axis", 1 if old else -1), SOFTMAXES[node.type], flatten=old)
