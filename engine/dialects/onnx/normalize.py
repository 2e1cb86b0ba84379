"""The normalisations."""

from __future__ import annotations

import numpy as np

from opscope.engine.dialects.base import Binding
from opscope.engine.dialects.onnx.table import binds, required
from opscope.engine.dialects.onnx.types import dtype_of
from opscope.engine.errors import GraphError
from opscope.engine.graph.node import Node
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.core.checks import one_of
from opscope.engine.ops.norm import normalize


@binds("BatchNormalization")
def batch_norm(node: Node) -> Op:
    get = node.attributes.get
    # Before the attribute existed, asking for the statistics is what meant training.
    training = get("training_mode") if node.op.version >= 14 else any(node.outputs[1:])
    spatial = node.op.version not in (7, 8) or get("spatial", 1)
    return normalize.BatchNorm(
        get("epsilon", 1e-5), bool(training), get("momentum", 0.9), bool(spatial)
    )


@binds("InstanceNormalization")
def instance_norm(node: Node) -> Op:
    return normalize.GroupNorm(epsilon=node.attributes.get("epsilon", 1e-5))


@binds("GroupNormalization")
def group_norm(node: Node) -> Op:
    if (groups := required(node, "num_groups")) < 1:
        raise GraphError(f"the number of groups must be at least 1, not {groups}")
    epsilon = node.attributes.get("epsilon", 1e-5)
    return normalize.GroupNorm(groups, epsilon, per_group=node.op.version < 21)


@binds("LayerNormalization", "RMSNormalization")
def layer_norm(node: Node) -> Op:
    get = node.attributes.get
    kind = normalize.LayerNorm if node.type == "LayerNormalization" else normalize.RMSNorm
    return kind(get("axis", -1), get("epsilon", 1e-5), dtype_of(get("stash_type", 1)))


@binds("LpNormalization")
def lp_norm(node: Node) -> Op:
    one_of(p := node.attributes.get("p", 2), (1, 2), "a p")
    return normalize.LpNorm(node.attributes.get("axis", -1), p)


@binds("MeanVarianceNormalization", since=9)
def mean_variance_norm(node: Node) -> Binding:
    op = normalize.MeanVarianceNorm(node.attributes.get("epsilon", 1e-9))
    axes = node.attributes.get("axes", (0, 2, 3))
    return Binding(op, [node.inputs[0], Tensor.of(axes, np.int64) if axes else ""])


@binds("LRN")
def lrn(node: Node) -> Op:
    get = node.attributes.get
    size = required(node, "size")
    return normalize.LRN(size, get("alpha", 1e-4), get("beta", 0.75), get("bias", 1.0))
