"""Random operators."""

from __future__ import annotations

from typing import Any

import numpy as np

from opscope.engine.dialects.onnx.specs import setting
from opscope.engine.dialects.onnx.table import binds
from opscope.engine.dialects.onnx.types import dtype_of
from opscope.engine.graph.node import Node
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.shape.random import Bernoulli, Multinomial, Random


def _type_and_seed(node: Node) -> tuple[Any, int | None]:
    number, seed = setting(node, "dtype"), setting(node, "seed")
    bits = None if seed is None else int(np.float32(seed).view(np.uint32))
    return (dtype_of(number) if number else None), bits


@binds("RandomNormal", "RandomNormalLike")
def random_normal(node: Node) -> Op:
    mean, scale, shape = (setting(node, name) for name in ("mean", "scale", "shape"))
    return Random(*_type_and_seed(node), True, mean, scale, shape or ())


@binds("RandomUniform", "RandomUniformLike")
def random_uniform(node: Node) -> Op:
    low, high, shape = (setting(node, name) for name in ("low", "high", "shape"))
    return Random(*_type_and_seed(node), False, low, high - low, shape or ())


@binds("Bernoulli")
def bernoulli(node: Node) -> Op:
    return Bernoulli(*_type_and_seed(node))


@binds("Multinomial")
def multinomial(node: Node) -> Op:
    return Multinomial(*_type_and_seed(node), setting(node, "sample_size"))
