"""ONNX Runtime's attention operators."""

from __future__ import annotations

from typing import Any

from opscope.engine.dialects.base import Binding
from opscope.engine.dialects.onnx.contrib import Absent, Needed, contrib, refuse, reordered
from opscope.engine.errors import UnsupportedError
from opscope.engine.graph.node import Node
from opscope.engine.ops.attention.grouped_query import GroupedQueryAttention
from opscope.engine.ops.attention.multi_head import (
    MultiHeadAttention,
    QuantizedSelfAttention,
    SelfAttention,
)
from opscope.engine.ops.attention.rotary import RotaryEmbedding

_HEADS: dict[str, Any] = {
    "num_heads": Needed("int"),
    "scale": Absent("float"),
    "unidirectional": 0,
    "mask_filter_value": -10000.0,
}


def _multi_head(node: Node) -> MultiHeadAttention:
    refuse(node, "do_rotary", "past_present_share_buffer")
    given = node.attributes
    return MultiHeadAttention(
        given["num_heads"],
        given.get("scale") or None,
        bool(given["unidirectional"]),
        given["mask_filter_value"],
    )


@contrib(
    "MultiHeadAttention",
    "query key? value? bias? key_padding_mask? attention_bias? past_key? past_value? "
    "past_sequence_length? cache_indirection? -> output present_key? present_value? qk?",
    "Adds the projections' bias to queries, keys and values, and applies attention.",
    **_HEADS,
)
def multi_head_attention(node: Node) -> Binding:
    refuse(node, inputs=(8, 9))
    if len(node.inputs) < 3 or not all(node.inputs[:3]):
        raise UnsupportedError("MultiHeadAttention is not implemented for packed keys and values")
    return reordered(_multi_head(node), node, *range(8))


@contrib(
    "Attention",
    "input weights bias? mask_index? past? attention_bias? past_sequence_length? "
    "-> output present?",
    "Applies self-attention, with the projections of its queries, keys and values.",
    qkv_hidden_sizes=Absent("ints"),
    **_HEADS,
)
def self_attention(node: Node) -> Binding:
    widths = tuple(node.attributes.get("qkv_hidden_sizes", ()))
    op = SelfAttention(_multi_head(node), widths, any(node.outputs[1:]))
    return reordered(op, node, *range(6))


@contrib(
    "QAttention",
    "input weight bias input_scale weight_scale mask_index? input_zero_point? weight_zero_point? "
    "past? -> output present?",
    "Applies self-attention whose projections are an integer product.",
    **_HEADS,
)
def quantized_self_attention(node: Node) -> QuantizedSelfAttention:
    return QuantizedSelfAttention(_multi_head(node), (), any(node.outputs[1:]))


@contrib(
    "GroupQueryAttention",
    "query key? value? past_key? past_value? seqlens_k total_sequence_length cos_cache? sin_cache? "
    "position_ids? attention_bias? head_sink? k_scale? v_scale? q_norm_weight? k_norm_weight? "
    "query_seqlens? -> output present_key? present_value? output_qk?",
    "Applies causal attention with a cache. Groups of query heads share a key and a value head.",
    num_heads=Needed("int"),
    kv_num_heads=Needed("int"),
    scale=Absent("float"),
    softcap=0.0,
    causal=1,
    local_window_size=-1,
    smooth_softmax=-1,
    do_rotary=0,
    rotary_interleaved=0,
    qk_norm_epsilon=1e-6,
    q_norm_epsilon=Absent("float"),
    k_norm_epsilon=Absent("float"),
    qk_output=0,
)
def group_query_attention(node: Node) -> Binding:
    refuse(node, "sliding_window_cache", inputs=(12, 13, 16))
    given = node.attributes
    epsilon = given["qk_norm_epsilon"]
    op = GroupedQueryAttention(
        query_heads=given["num_heads"],
        key_heads=given["kv_num_heads"],
        scale=given.get("scale") or None,
        softcap=given["softcap"],
        causal=bool(given["causal"]),
        window=given["local_window_size"],
        smooth=given["smooth_softmax"] == 1,
        rotary=bool(given["do_rotary"]),
        interleaved=bool(given["rotary_interleaved"]),
        epsilons=(given.get("q_norm_epsilon", epsilon), given.get("k_norm_epsilon", epsilon)),
        shows_weights=given["qk_output"] == 2,
    )
    return reordered(op, node, *range(12), 14, 15)


@contrib(
    "RotaryEmbedding",
    "input position_ids cos_cache sin_cache -> output",
    "Turns pairs of each head's elements by angles that depend on the token's position.",
    num_heads=0,
    rotary_embedding_dim=0,
    interleaved=0,
)
def rotary_embedding(node: Node) -> Binding:
    given = node.attributes
    op = RotaryEmbedding(
        given["num_heads"], given["rotary_embedding_dim"], bool(given["interleaved"])
    )
    return reordered(op, node, 0, 2, 3, 1)
