"""The fused products, activations and normalisations that ONNX Runtime's optimisers write."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from opscope.engine.dialects.base import Binding
from opscope.engine.dialects.onnx.contrib import (
    WINDOW,
    Absent,
    as_standard,
    contrib,
    reordered,
)
from opscope.engine.dialects.onnx.table import required
from opscope.engine.errors import GraphError
from opscope.engine.graph.node import Node
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.elementwise.activations import Activation
from opscope.engine.ops.elementwise.biased_activations import Biased, SplitGate
from opscope.engine.ops.linear.fused import Activated, ArrangedMatMul, ChannelsLast
from opscope.engine.ops.linear.matmul import MatMul
from opscope.engine.ops.norm.fused_norms import EmbedNorm, RMSNormAndFactor, SkipNorm
from opscope.engine.ops.norm.normalize import RMSNorm
from opscope.engine.ops.shape.shaping import Identity

_SKIP_OUTPUTS = "output mean? inv_std_var? input_skip_bias_sum?"
_FUSED_ACTIVATIONS = (
    "Relu LeakyRelu Sigmoid HardSigmoid HardSwish Tanh Elu Selu Softplus Softsign ThresholdedRelu"
)


def _activation(node: Node, parameters: Iterable[tuple[str, float | None]]) -> Op:
    name = node.attributes.get("activation")
    given = {key: value for key, value in parameters if value is not None}
    if not name:
        return Identity()
    if name == "Clip":
        required(node, "activation_params")
        return Activation("clamp", given["alpha"], given["beta"])
    if name not in _FUSED_ACTIVATIONS.split():
        raise GraphError(f"'{name}' is not an activation that can be fused")
    return as_standard(replace(node, attributes=given), name)


@contrib(
    "FusedConv",
    "X W B? Z? -> Y",
    "Convolves, adds Z and applies an activation.",
    activation=Absent("string"),
    activation_params=Absent("floats"),
    group=1,
    **WINDOW,
)
def fused_conv(node: Node) -> Activated:
    parameters = zip(("alpha", "beta"), node.attributes.get("activation_params", ()), strict=False)
    return Activated(as_standard(node, "Conv"), 3, _activation(node, parameters))


@contrib(
    "FusedGemm",
    "A B C? -> Y",
    "Multiplies two matrices, adds a third and applies an activation.",
    alpha=1.0,
    beta=1.0,
    transA=0,
    transB=0,
    activation=Absent("string"),
    activation_alpha=Absent("float"),
    activation_beta=Absent("float"),
    activation_gamma=Absent("float"),
)
def fused_gemm(node: Node) -> Activated:
    parameters = ((x, node.attributes.get(f"activation_{x}")) for x in ("alpha", "beta", "gamma"))
    return Activated(as_standard(node, "Gemm"), 3, _activation(node, parameters))


@contrib(
    "TransposeMatMul",
    "A B -> Y",
    "Computes alpha * A @ B. It is the former name of FusedMatMul.",
    alpha=1.0,
    transA=0,
    transB=0,
)
@contrib(
    "FusedMatMul",
    "A B -> Y",
    "Computes alpha * A @ B, either of which may be transposed first.",
    alpha=1.0,
    transA=0,
    transB=0,
    transBatchA=0,
    transBatchB=0,
)
def fused_matmul(node: Node) -> ArrangedMatMul:
    names = "transA", "transB", "transBatchA", "transBatchB"
    a, b, batch_a, batch_b = (bool(node.attributes.get(name)) for name in names)
    return ArrangedMatMul(node.attributes["alpha"], (a, b), (batch_a, batch_b))


@contrib("Gelu", "X -> Y", "Applies a smooth form of ReLU: x * (1 + erf(x / sqrt(2))) / 2.")
def gelu(node: Node) -> Activation:
    return Activation("gelu")


@contrib("BiasGelu", "A B -> C", "Applies Gelu to the sum of A and B.")
def bias_gelu(node: Node) -> Biased:
    return Biased(Activation("gelu"))


@contrib("FastGelu", "X bias? -> Y", "Applies Gelu to X + bias, approximated with tanh.")
def fast_gelu(node: Node) -> Biased:
    return Biased(Activation("gelu_tanh"))


@contrib("GemmFastGelu", "X W bias? -> Y", "Applies FastGelu to X @ W + bias.")
def gemm_fast_gelu(node: Node) -> Activated:
    return Activated(MatMul(), 2, Activation("gelu_tanh"))


@contrib(
    "BiasSplitGelu", "X bias -> Y", "Multiplies the first half of X + bias by Gelu of the second."
)
def bias_split_gelu(node: Node) -> SplitGate:
    return SplitGate(Activation("gelu"))


@contrib("QuickGelu", "X -> Y", "Approximates Gelu by x * sigmoid(alpha * x).", alpha=1.702)
def quick_gelu(node: Node) -> Activation:
    return Activation("swish", node.attributes["alpha"])


@contrib(
    "SimplifiedLayerNormalization",
    "X scale -> Y inv_std_var?",
    "Divides by the root mean square, as RMSNormalization does.",
    domain="",
    axis=-1,
    epsilon=1e-5,
    stash_type=1,
)
def simplified_layer_norm(node: Node) -> Op:
    norm = RMSNorm(node.attributes["axis"], node.attributes["epsilon"])
    return RMSNormAndFactor(norm) if any(node.outputs[1:]) else norm


@contrib(
    "SkipLayerNormalization",
    f"input skip gamma beta? bias? -> {_SKIP_OUTPUTS}",
    "Applies layer normalisation to input + skip + bias.",
    epsilon=1e-12,
)
def skip_layer_norm(node: Node) -> SkipNorm:
    return SkipNorm(node.attributes["epsilon"])


@contrib(
    "SkipSimplifiedLayerNormalization",
    f"input skip gamma bias? -> {_SKIP_OUTPUTS}",
    "Divides input + skip + bias by its root mean square.",
    epsilon=1e-12,
)
def skip_simplified_layer_norm(node: Node) -> Binding:
    op = SkipNorm(node.attributes["epsilon"], centred=False, statistics=any(node.outputs[1:3]))
    return reordered(op, node, 0, 1, 2, None, 3)


@contrib(
    "EmbedLayerNormalization",
    "input_ids segment_ids? word_embedding position_embedding segment_embedding? gamma beta mask? "
    "position_ids? -> output mask_index? embedding_sum?",
    "Normalises the sum of each token's word, position and segment embeddings.",
    epsilon=1e-12,
    mask_index_type=Absent("int"),
)
def embed_layer_norm(node: Node) -> Binding:
    return reordered(EmbedNorm(node.attributes["epsilon"]), node, 2, 3, 4, 5, 6, 0, 1, 7, 8)


@contrib(
    "NhwcMaxPool",
    "x -> y",
    "Takes the largest of each window, channels last.",
    ceil_mode=0,
    **WINDOW,
)
def channels_last_max_pool(node: Node) -> ChannelsLast:
    return ChannelsLast(as_standard(node, "MaxPool"))
