"""Write a runnable decoder-like ONNX graph of about COUNT nodes.

Usage: deep_graph.py COUNT OUT.onnx

It has scoped names, residuals and shape chains, and one mask and rotary table feed every layer.
"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper, save

_WIDTH = 8


class _Decoder:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.weights: list[TensorProto] = []
        self.embedded = self.op("/embed", "Gather", self.floats(16, _WIDTH), "ids")
        mask = self.op("/mask", "Unsqueeze", "mask", self.ints(1, 2))
        self.mask = self.op("/mask", "Mul", mask, self.floats())
        positions = self.op("/rope", "Cast", "ids", to=TensorProto.FLOAT)
        angle = self.op("/rope", "Unsqueeze", positions, self.ints(1, 3))
        self.cos, self.sin = self.op("/rope", "Cos", angle), self.op("/rope", "Sin", angle)

    def op(self, scope: str, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{scope}/{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    def constant(self, value: np.ndarray) -> str:
        self.weights.append(numpy_helper.from_array(value, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def floats(self, *shape: int) -> str:
        return self.constant(np.full(shape, 0.1, np.float32))

    def ints(self, *values: int) -> str:
        return self.constant(np.array(values, np.int64))

    def linear(self, scope: str, x: str) -> str:
        product = self.op(scope, "MatMul", x, self.floats(_WIDTH, _WIDTH))
        return self.op(scope, "Add", product, self.floats(_WIDTH))

    def norm(self, scope: str, x: str) -> str:
        mean = self.op(scope, "ReduceMean", self.op(scope, "Pow", x, self.floats()), axes=[-1])
        root = self.op(scope, "Sqrt", self.op(scope, "Add", mean, self.floats()))
        return self.op(scope, "Mul", self.op(scope, "Div", x, root), self.floats(_WIDTH))

    def attention(self, scope: str, x: str) -> str:
        def op(kind: str, *inputs: str, **attributes: Any) -> str:
            return self.op(scope, kind, *inputs, **attributes)

        def heads(name: str) -> str:
            projected = self.linear(f"{scope}/{name}", x)
            return op("Transpose", op("Reshape", projected, split), perm=[0, 2, 1, 3])

        def rotated(t: str) -> str:
            return op("Add", op("Mul", t, self.cos), op("Mul", op("Neg", t), self.sin))

        dims = op("Slice", op("Shape", x), self.ints(0), self.ints(2))
        split = op("Concat", dims, self.ints(2, _WIDTH // 2), axis=0)
        q, k, v = map(heads, "qkv")
        score = op("MatMul", rotated(q), op("Transpose", rotated(k), perm=[0, 1, 3, 2]))
        score = op("Softmax", op("Add", op("Mul", score, self.floats()), self.mask))
        mixed = op("Transpose", op("MatMul", score, v), perm=[0, 2, 1, 3])
        merged = op("Reshape", mixed, op("Concat", dims, self.ints(_WIDTH), axis=0))
        return self.linear(f"{scope}/o", merged)

    def layer(self, scope: str, x: str) -> str:
        x = self.op(
            scope, "Add", x, self.attention(f"{scope}/attn", self.norm(f"{scope}/norm1", x))
        )
        mlp, hidden = f"{scope}/mlp", self.norm(f"{scope}/norm2", x)
        gate = self.linear(f"{mlp}/gate", hidden)
        gate = self.op(mlp, "Mul", gate, self.op(mlp, "Sigmoid", gate))
        gated = self.op(mlp, "Mul", gate, self.linear(f"{mlp}/up", hidden))
        return self.op(scope, "Add", x, self.linear(f"{mlp}/down", gated))


def write_deep_graph(count: int, path: Path) -> None:
    decoder = _Decoder()
    x, layers = decoder.embedded, 0
    while len(decoder.nodes) < count:
        x, layers = decoder.layer(f"/layers.{layers}", x), layers + 1
    declare = helper.make_tensor_value_info
    inputs = [
        declare("ids", TensorProto.INT64, ["b", "s"]),
        declare("mask", TensorProto.FLOAT, ["b", "s"]),
    ]
    outputs = [declare(x, TensorProto.FLOAT, ["b", "s", _WIDTH])]
    graph = helper.make_graph(decoder.nodes, "deep", inputs, outputs, decoder.weights)
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


if __name__ == "__main__":
    write_deep_graph(int(sys.argv[1]), Path(sys.argv[2]))
