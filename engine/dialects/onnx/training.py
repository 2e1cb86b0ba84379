"""The optimizers of the training preview."""

from __future__ import annotations

from opscope.engine.dialects.onnx.specs import setting
from opscope.engine.dialects.onnx.table import binds
from opscope.engine.graph.node import Node
from opscope.engine.ops.rare.optimizers import Adagrad, Adam, Momentum

_DOMAIN = "ai.onnx.preview.training"


@binds("Adagrad", domain=_DOMAIN)
def adagrad(node: Node) -> Adagrad:
    return Adagrad(*(setting(node, x) for x in ("norm_coefficient", "decay_factor", "epsilon")))


@binds("Momentum", domain=_DOMAIN)
def momentum(node: Node) -> Momentum:
    decay, alpha, beta = (setting(node, x) for x in ("norm_coefficient", "alpha", "beta"))
    return Momentum(decay, alpha, beta, setting(node, "mode") == "nesterov")


@binds("Adam", domain=_DOMAIN)
def adam(node: Node) -> Adam:
    names = "norm_coefficient", "alpha", "beta", "epsilon", "norm_coefficient_post"
    return Adam(*(setting(node, name) for name in names))
