"""The standard operators of transformers and their recurrent relatives."""

from __future__ import annotations

from opscope.engine.dialects.onnx.table import binds, required
from opscope.engine.dialects.onnx.types import dtype_of
from opscope.engine.errors import GraphError
from opscope.engine.graph.node import Node
from opscope.engine.ops.attention.dot_product import PRODUCTS, WEIGHTS, Attention, FlexAttention
from opscope.engine.ops.attention.linear_attention import CausalConv, LinearAttention
from opscope.engine.ops.attention.rotary import RotaryEmbedding
from opscope.engine.ops.linear.experts import GroupedMatMul


def _choice(node: Node, name: str, *words: str) -> str:
    """The first of the words is the default."""
    word = node.attributes.get(name, words[0])
    if word not in words:
        raise GraphError(f"expected '{name}' to be one of {', '.join(words)}, found '{word}'")
    return word


@binds("Attention", since=23)
def attention(node: Node) -> Attention:
    get = node.attributes.get
    stage = get("qk_matmul_output_mode", PRODUCTS)
    if not PRODUCTS <= stage <= WEIGHTS:
        raise GraphError(f"expected a 'qk_matmul_output_mode' from 0 to 3, found {stage}")
    return Attention(
        get("q_num_heads", 0),
        get("kv_num_heads", 0),
        get("scale"),
        get("softcap", 0.0),
        get("left_window_size", -1),
        0 if get("is_causal", 0) else get("right_window_size", -1),
        stage if any(node.outputs[3:]) else None,
    )


@binds("FlexAttention", domain="ai.onnx.preview")
def flex_attention(node: Node) -> FlexAttention:
    for name, graph in node.subgraphs.items():
        if (len(graph.required_inputs), len(graph.outputs)) != (1, 1):
            raise GraphError(f"expected its {name} to have one input and one output")
    precision = node.attributes.get("softmax_precision")
    return FlexAttention(
        node.attributes.get("scale"),
        dtype_of(precision) if precision else None,
        node.subgraphs.get("score_mod"),
        node.subgraphs.get("prob_mod"),
    )


@binds("RotaryEmbedding", since=23)
def rotary_embedding(node: Node) -> RotaryEmbedding:
    get = node.attributes.get
    return RotaryEmbedding(
        get("num_heads", 0), get("rotary_embedding_dim", 0), bool(get("interleaved", 0))
    )


@binds("LinearAttention", since=27)
def linear_attention(node: Node) -> LinearAttention:
    rule = _choice(node, "update_rule", "gated_delta", "linear", "gated", "delta")
    for slot, name, word in ((4, "decay", "gated"), (5, "beta", "delta")):
        if any(node.inputs[slot : slot + 1]) != (word in rule):
            need = "needs" if word in rule else "does not take"
            raise GraphError(f"the update rule '{rule}' {need} the input '{name}'")
    key_heads = required(node, "kv_num_heads")
    return LinearAttention(
        required(node, "q_num_heads"),
        key_heads,
        node.attributes.get("v_num_heads") or key_heads,
        node.attributes.get("scale") or None,
        any(node.outputs[2:]),
    )


@binds("CausalConvWithState", since=27)
def causal_conv(node: Node) -> CausalConv:
    activation = _choice(node, "activation", "none", "silu", "swish")
    return CausalConv(node.attributes.get("dilation", 1), activation != "none")


@binds("GroupedMatMul", since=29)
def grouped_matmul(node: Node) -> GroupedMatMul:
    return GroupedMatMul(bool(node.attributes.get("transB", 0)))
