"""The operators that ONNX Runtime's quantisers write."""

from __future__ import annotations

from opscope.engine.dialects.onnx.contrib import (
    WINDOW,
    Absent,
    Needed,
    as_standard,
    contrib,
    refuse,
)
from opscope.engine.dialects.onnx.recurrent import layer_settings
from opscope.engine.errors import GraphError, UnsupportedError
from opscope.engine.graph.node import Node
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.core.traits import OUTPUT, Coding
from opscope.engine.ops.linear.fused import ChannelsLast
from opscope.engine.ops.linear.recurrent import LSTM
from opscope.engine.ops.norm.fused_norms import EmbedNorm
from opscope.engine.ops.quantised import quantized_layers as layers
from opscope.engine.ops.quantised.block_weights import BlockGather, BlockMatMul, LevelsMatMul
from opscope.engine.ops.quantised.integer_products import IntegerMatMul
from opscope.engine.ops.quantised.quantized_layers import OnRealValues

_UNARY = "X x_scale x_zero_point? y_scale y_zero_point? -> Y"
_BINARY = "A A_scale A_zero_point? B B_scale B_zero_point? C_scale C_zero_point? -> C"


def _triples(first: int, end: int) -> tuple[Coding, ...]:
    return tuple(Coding(slot, slot + 1, slot + 2) for slot in range(first, end, 3))


def _in_layout(node: Node, op: Op) -> Op:
    return ChannelsLast(op) if node.attributes.get("channels_last") else op


def _unprefixed(node: Node) -> Op:
    return as_standard(node, node.type.removeprefix("QLinear"), node.attributes.get("opset"))


@contrib(
    "QuantizeLinear",
    "x y_scale y_zero_point? -> y",
    "Turns real values into codes, by a scale and a zero point.",
    axis=1,
)
@contrib(
    "DequantizeLinear",
    "x x_scale x_zero_point? -> y",
    "Turns codes into real values, by a scale and a zero point.",
    axis=1,
)
@contrib(
    "QLinearConv",
    "x x_scale x_zero_point w w_scale w_zero_point y_scale y_zero_point B? -> y",
    "Convolves codes with quantised weights, and gives codes. The channels may be last.",
    channels_last=0,
    group=1,
    **WINDOW,
)
def like_the_standard(node: Node) -> Op:
    return _in_layout(node, as_standard(node, node.type))


@contrib("QLinearSigmoid", _UNARY, "Applies the sigmoid, from codes to codes.")
@contrib("QLinearLeakyRelu", _UNARY, "Scales negative elements, from codes to codes.", alpha=0.01)
@contrib(
    "QLinearSoftmax",
    _UNARY,
    "Turns scores into probabilities, from codes to codes.",
    axis=-1,
    opset=Needed("int"),
)
@contrib(
    "QLinearGlobalAveragePool", _UNARY, "Gives each channel's mean, as codes.", channels_last=0
)
@contrib(
    "QLinearAveragePool",
    _UNARY,
    "Averages each window, from codes to codes.",
    channels_last=0,
    ceil_mode=0,
    count_include_pad=0,
    **WINDOW,
)
def unary(node: Node) -> Op:
    return _in_layout(node, OnRealValues(_unprefixed(node), _triples(0, 3), Coding(OUTPUT, 3, 4)))


@contrib("QLinearAdd", _BINARY, "Adds two inputs, from codes to codes.")
@contrib("QLinearMul", _BINARY, "Multiplies two inputs, from codes to codes.")
def binary(node: Node) -> OnRealValues:
    return OnRealValues(_unprefixed(node), _triples(0, 6), Coding(OUTPUT, 6, 7))


@contrib(
    "QLinearWhere",
    "condition X x_scale x_zero_point Y y_scale y_zero_point z_scale z_zero_point -> Z",
    "Chooses by a condition, from codes to codes.",
)
def where(node: Node) -> OnRealValues:
    return OnRealValues(_unprefixed(node), (0, *_triples(1, 7)), Coding(OUTPUT, 7, 8))


@contrib(
    "QLinearConcat",
    "Y_scale Y_zero_point inputs?* -> Y",
    "Joins codes along an axis. Each part is three inputs: codes, scale and zero point.",
    axis=Needed("int"),
)
def concat(node: Node) -> OnRealValues:
    if len(node.inputs) < 5 or len(node.inputs) % 3 != 2:
        raise GraphError("expected codes, a scale and a zero point for each part")
    return OnRealValues(_unprefixed(node), _triples(2, len(node.inputs)), Coding(OUTPUT, 0, 1))


@contrib(
    "QEmbedLayerNormalization",
    "input_ids segment_ids? word_embedding_quant position_embedding_quant segment_embedding? "
    "gamma_quant beta_quant mask? word_embedding_scale position_embedding_scale "
    "segment_embedding_scale? gamma_scale beta_scale word_embedding_zero_point "
    "position_embedding_zero_point segment_embedding_zero_point? gamma_zero_point beta_zero_point "
    "-> layernorm_out mask_index_out",
    "Adds up each token's embeddings from quantised tables, and normalises them.",
    epsilon=1e-12,
)
def embed_layer_norm(node: Node) -> OnRealValues:
    tables = (Coding(slot, slot + 6, slot + 11) for slot in range(2, 7))
    return OnRealValues(EmbedNorm(node.attributes["epsilon"]), (*tables, 0, 1, 7), outputs=2)


@contrib(
    "QGemm",
    "A a_scale a_zero_point B b_scale b_zero_point C? y_scale? y_zero_point? -> Y",
    "Multiplies matrices of codes. It gives codes if it has y_scale, and otherwise float32.",
    alpha=1.0,
    transA=0,
    transB=0,
)
def gemm(node: Node) -> layers.QuantizedGemm:
    given = node.attributes
    return layers.QuantizedGemm(given["alpha"], bool(given["transA"]), bool(given["transB"]))


@contrib("MatMulInteger16", "A B -> Y", "Multiplies int16 matrices, in int32.")
def matmul_integer16(node: Node) -> IntegerMatMul:
    return IntegerMatMul()


@contrib(
    "MatMulIntegerToFloat",
    "A B a_scale b_scale a_zero_point? b_zero_point? bias? -> Y",
    "Multiplies integer matrices, and scales to real values.",
)
def matmul_integer_to_float(node: Node) -> layers.ScaledMatMul:
    return layers.ScaledMatMul()


@contrib(
    "DynamicQuantizeMatMul",
    "A B b_scale b_zero_point? bias? -> Y",
    "Quantises A to its own range, multiplies it by the codes B, and scales to real values.",
)
def dynamic_quantize_matmul(node: Node) -> layers.DynamicMatMul:
    return layers.DynamicMatMul()


@contrib(
    "DynamicQuantizeLSTM",
    "X W R B? sequence_lens? initial_h? initial_c? P? W_scale W_zero_point R_scale R_zero_point "
    "-> Y? Y_h? Y_c?",
    "Runs an LSTM with quantised weights, quantising its input and state for each product.",
    direction="forward",
    hidden_size=Absent("int"),
    activations=Absent("strings"),
    activation_alpha=Absent("floats"),
    activation_beta=Absent("floats"),
    clip=Absent("float"),
    input_forget=0,
)
def dynamic_quantize_lstm(node: Node) -> layers.DynamicLSTM:
    coupled = bool(node.attributes["input_forget"])
    return layers.DynamicLSTM(LSTM(**layer_settings(node), input_forget=coupled, byte_state=True))


@contrib(
    "MatMulNBits",
    "A B scales zero_points? g_idx? bias? -> Y",
    "Gives A @ B, where each of B's N columns is quantised in blocks. It is computed in float32.",
    K=Needed("int"),
    N=Needed("int"),
    block_size=Needed("int"),
    bits=4,
    accuracy_level=0,
)
def matmul_n_bits(node: Node) -> BlockMatMul:
    refuse(node, "weight_prepacked")
    return BlockMatMul(*(node.attributes[name] for name in ("K", "N", "block_size", "bits")))


@contrib(
    "MatMulBnb4",
    "A B absmax -> Y",
    "Gives A @ B, for B in a 4-bit format of bitsandbytes: quant_type 0 is FP4 and 1 is NF4.",
    K=Needed("int"),
    N=Needed("int"),
    block_size=Needed("int"),
    quant_type=Needed("int"),
    transB=1,
)
def matmul_bnb4(node: Node) -> LevelsMatMul:
    given = node.attributes
    if given["quant_type"] not in (0, 1):
        raise GraphError(f"expected a 'quant_type' of 0 or 1, found {given['quant_type']}")
    if not given["transB"]:
        raise UnsupportedError("MatMulBnb4 is not implemented without 'transB'")
    levels = "nf4" if given["quant_type"] else "fp4"
    return LevelsMatMul(given["K"], given["N"], given["block_size"], levels)


@contrib(
    "GatherBlockQuantized",
    "data indices scales zero_points? -> output",
    "Gathers real values from a table that is quantised in blocks.",
    gather_axis=0,
    quantize_axis=1,
    block_size=128,
    bits=4,
)
def gather_block_quantized(node: Node) -> BlockGather:
    names = "gather_axis", "quantize_axis", "block_size", "bits"
    return BlockGather(*(node.attributes[name] for name in names))
