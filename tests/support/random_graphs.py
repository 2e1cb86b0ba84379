"""Seeded convolutional and transformer graphs, rich in what the compiler rewrites."""

import math

import numpy as np
from onnx import helper

from tests.support.models import make_model


class Builder:
    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.constants = [], {}

    def normal(self, *shape, scale=1.0):
        return (self.rng.standard_normal(shape) * scale).astype(np.float32)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def __call__(self, op_type, *inputs, domain="", **attributes):
        """An input that is no name becomes a constant: float32, or int64 if it is a list."""
        names = []
        for value in inputs:
            if not isinstance(value, str):
                array = np.asarray(value, np.int64 if isinstance(value, list) else np.float32)
                self.constants[value := f"c{len(self.constants)}"] = array
            names.append(value)
        name = f"{op_type}{len(self.nodes)}"
        self.nodes.append(
            helper.make_node(op_type, names, [name], name, domain=domain, **attributes)
        )
        return name

    def model(self, inputs, outputs):
        return make_model(self.nodes, inputs, list(dict.fromkeys(outputs)), self.constants)

    def conv(self, x, inputs, outputs, kernel=3, group=1, **attributes):
        shape = (outputs, inputs // group, kernel, kernel)
        weights = self.normal(*shape, scale=math.prod(shape[1:]) ** -0.5)
        attributes.setdefault("pads", [kernel // 2] * 4)
        return self("Conv", x, weights, self.normal(outputs), group=group, **attributes)

    def gelu(self, x):
        gate = self("Add", self("Erf", self("Div", x, 2**0.5)), 1.0)
        if self.pick(True, False):
            return self("Mul", self("Mul", x, gate), 0.5)
        return self("Mul", gate, self("Mul", 0.5, x))

    def gelu_tanh(self, x):
        cubic = self("Add", x, self("Mul", self("Pow", x, 3.0), 0.044715))
        gate = self("Add", self("Tanh", self("Mul", cubic, (2 / math.pi) ** 0.5)), 1.0)
        return self("Mul", self("Mul", x, 0.5), gate)

    def hard_swish(self, x):
        return self("Div", self("Mul", x, self("Clip", self("Add", x, 3.0), 0.0, 6.0)), 6.0)

    def activation(self, x):
        return self.pick(
            self.gelu,
            self.gelu_tanh,
            self.hard_swish,
            lambda x: self("Relu", x),
            lambda x: self("Clip", x, -0.5, 2.0),
            lambda x: self("Mul", x, self("Sigmoid", x)),
            lambda x: self("LeakyRelu", x, alpha=0.2),
            lambda x: self(self.pick("Tanh", "HardSigmoid", "Softsign", "Identity", "Elu"), x),
            lambda x: self("Power", x, domain="opscope", scale=0.7, shift=0.1),
        )(x)

    def layer_norm(self, x, width):
        centred = self("Sub", x, self("ReduceMean", x, [-1]))
        variance = self("ReduceMean", self("Pow", centred, 2.0), [-1])
        unit = self("Div", centred, self("Sqrt", self("Add", variance, 1e-5)))
        return self("Add", self("Mul", unit, self.normal(width)), self.normal(width))

    def dense(self, x, inputs, outputs):
        product = self("MatMul", x, self.normal(inputs, outputs, scale=inputs**-0.5))
        return self("Add", self.normal(outputs), product)

    def attention(self, x, mask, heads, size):
        def split(*perm):
            projected = self.dense(x, heads * size, heads * size)
            return self("Transpose", self("Reshape", projected, [0, 0, heads, size]), perm=perm)

        scores = self("Div", self("MatMul", split(0, 2, 1, 3), split(0, 2, 3, 1)), size**0.5)
        shares = self("Softmax", self("Add", scores, mask) if mask else scores, axis=-1)
        mixed = self("Transpose", self("MatMul", shares, split(0, 2, 1, 3)), perm=(0, 2, 1, 3))
        return self("Reshape", mixed, [0, 0, -1])


def _grow(b, x, channels, earlier):
    """One more step on a tensor: its name and channels. The images keep their size."""
    wide, per_channel = b.pick(3, 16, 24, 32, 48), (channels, 1, 1)
    other, other_channels = b.pick(*earlier)
    match b.rng.integers(15):
        case 0 | 1 | 2:
            return b.conv(x, channels, wide, b.pick(1, 3, 3, 5)), wide
        case 3:
            return b.conv(
                x, channels, channels, b.pick(3, 5), b.pick(channels, 1 + channels % 2 * 2)
            ), channels
        case 4 | 5:
            return b.activation(x), channels
        case 6:
            scale, bias, mean = b.normal(3, channels)
            return b("BatchNormalization", x, scale, bias, mean, scale**2 + 1), channels
        case 7:
            return b(b.pick("Mul", "Add", "Sub", "PRelu"), x, b.normal(*per_channel)), channels
        case 8:
            return b("Add", other, b.conv(x, channels, other_channels)), other_channels
        case 9:
            return b("Concat", other, x, axis=1), channels + other_channels
        case 10:
            pool = b.pick("MaxPool", "AveragePool")
            return b(pool, x, kernel_shape=[3, 3], pads=[1] * 4), channels
        case 11:
            return b.conv(b("Pad", x, [0, 0, 2, 1, 0, 0, 0, 1]), channels, wide, pads=[0] * 4), wide
        case 12:
            return b("Mul", x, b("Sigmoid", b("GlobalAveragePool", x))), channels
        case 13:
            doubled = b(
                "ConvTranspose", x, b.normal(channels, wide, 2, 2, scale=0.2), strides=[2, 2]
            )
            return b.conv(b.activation(doubled), wide, wide, strides=[2, 2]), wide
    return b("Slice", b("Concat", x, x, axis=1), [channels], [2 * channels], [1]), channels


def convolutional(seed):
    b = Builder(seed)
    shape = (b.pick(1, 1, 2), b.pick(3, 16), b.pick(9, 16), b.pick(12, 19))
    made = [("x", shape[1])]
    for _ in range(16):
        made.append(_grow(b, *(made[-1] if b.rng.random() < 0.85 else b.pick(*made)), made[-4:]))
    outputs = [made[-1][0], made[-2 - seed % 7][0]]
    return b.model({"x": ("n", *shape[1:])}, outputs), {"x": shape}


def transformer(seed):
    b = Builder(seed)
    batch, tokens, heads, size = b.pick(1, 2), b.pick(9, 21), b.pick(2, 3), b.pick(8, 20)
    x, width = "x", heads * size
    for _ in range(2):
        attended = b.attention(x, b.pick("mask", ""), heads, size)
        x = b.layer_norm(b("Add", b.dense(attended, width, width), x), width)
        hidden = b.activation(b.dense(x, width, 70))
        x = b("Add", x, b.dense(hidden, 70, width))
    shapes = {"x": (batch, tokens, width), "mask": (batch, 1, 1, tokens)}
    outputs = [x, b.pick(*b.nodes).output[0]]
    return b.model({"x": ("n", "t", width), "mask": ("n", 1, 1, "t")}, outputs), shapes


def random_feeds(shapes, seed, finite=True):
    rng = np.random.default_rng(seed)
    feeds = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    if not finite:
        feeds["x"].flat[0], feeds["x"].flat[-1] = np.inf, [np.nan, -np.inf][seed % 2]
    return feeds
