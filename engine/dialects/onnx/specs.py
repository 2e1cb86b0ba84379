"""Operators' ports and attributes, from ONNX's schemas."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import onnx

from opscope.engine.dialects.base import AttributeSpec, OpSpec, PortSpec
from opscope.engine.dialects.onnx.protos import attribute_value
from opscope.engine.dialects.onnx.table import EXTRA_SPECS, load_every_family
from opscope.engine.dialects.onnx.types import DTYPES
from opscope.engine.errors import GraphError
from opscope.engine.graph.node import Node, OpKey

_TYPE_ATTRIBUTES = {"to", "dtype", "output_dtype", "output_datatype"}
_FLAGS = """
    align_corners allowzero antialias ceil_mode center_point_box count_include_pad
    detect_negative detect_positive exclude_outside exclusive input_forget interleaved inverse
    is_case_sensitive is_causal keepdims largest layout linear_before_reset new_axis
    noop_with_empty_axes onesided periodic reverse saturate select_last_index sorted storage_order
    training_mode transA transB upper fmod
"""
# Schemas give these only in prose. A key is an attribute, or an operator's attribute. A value that
# a later version of the operator added has that version after an @.
_WORDS = {
    "auto_pad": "NOTSET SAME_UPPER SAME_LOWER VALID",
    "approximate": "none tanh",
    "direction": "forward reverse bidirectional",
    "BitShift.direction": "LEFT RIGHT",
    "DepthToSpace.mode": "DCR CRD",
    "SpaceToDepth.mode": "DCR CRD",
    "GridSample.mode": "linear@20 nearest cubic@20",
    "GridSample.padding_mode": "zeros border reflection",
    "Pad.mode": "constant reflect edge wrap@19",
    "Resize.mode": "nearest linear cubic@11",
    "Upsample.mode": "nearest linear",
    "Resize.coordinate_transformation_mode": "half_pixel half_pixel_symmetric@19 "
    "pytorch_half_pixel align_corners asymmetric tf_crop_and_resize",
    "Resize.nearest_mode": "round_prefer_floor round_prefer_ceil floor ceil",
    "keep_aspect_ratio_policy": "stretch not_larger not_smaller",
    "RoiAlign.mode": "avg max",
    "RoiAlign.coordinate_transformation_mode": "half_pixel output_half_pixel",
    "ScatterElements.reduction": "none add mul max@18 min@18 mean@29",
    "ScatterND.reduction": "none add mul max@18 min@18 mean@29",
    "NegativeLogLikelihoodLoss.reduction": "none sum mean",
    "SoftmaxCrossEntropyLoss.reduction": "none sum mean",
    "TensorScatter.mode": "linear circular",
    "TfIdfVectorizer.mode": "TF IDF TFIDF",
    "CausalConvWithState.activation": "none silu swish",
    "update_rule": "linear gated delta gated_delta",
    "round_mode": "up down nearest",
    "case_change_action": "NONE LOWER UPPER",
    "pixel_format": "RGB BGR Grayscale",
    "post_transform": "NONE SOFTMAX LOGISTIC SOFTMAX_ZERO PROBIT",
    "aggregate_function": "SUM AVERAGE MIN MAX",
    "kernel_type": "LINEAR POLY RBF SIGMOID",
    "Normalizer.norm": "MAX L1 L2",
    "cast_to": "TO_FLOAT TO_INT64 TO_STRING",
    "map_form": "DENSE SPARSE",
    "Momentum.mode": "standard nesterov",
}
# Their schemas say no more than their names.
_SENTENCES = {
    "Identity": "Passes its input on unchanged.",
    "If": "Runs one of its two subgraphs, by whether the condition holds.",
    "LinearClassifier": "Scores each class by a weighted sum of the features, and picks the best.",
    "SVMClassifier": "Picks a class by comparing the features with support vectors.",
}


def schema_of(key: OpKey) -> onnx.defs.OpSchema | None:
    version = min(key.version, 2**31 - 1)  # a file may name any version; the lookup takes an int
    if version < 0 or not onnx.defs.has(key.type, version, key.domain):
        return None
    return onnx.defs.get_schema(key.type, version, key.domain)


@cache
def standard_spec(key: OpKey) -> OpSpec | None:
    schema = schema_of(key)
    if schema is None:
        load_every_family()
        return EXTRA_SPECS.get((key.domain, key.type))
    attributes = []
    attribute: Any  # the stubs leave out that its type is an enumeration
    for name, attribute in schema.attributes.items():
        kind = attribute.type.name.lower()
        default, choices = attribute_value(attribute.default_value), _choices(key, name, kind)
        attributes.append(
            AttributeSpec(name, kind, default, attribute.required, choices, attribute.description)
        )
    text = _SENTENCES.get(key.type) or schema.doc or ""
    return OpSpec(key, _ports(schema.inputs), _ports(schema.outputs), tuple(attributes), text)


def setting(node: Node, name: str) -> Any:
    """The attribute, or its default in the node's opset; None if it has neither."""
    spec = standard_spec(node.op)
    known = next((x for x in (spec.attributes if spec else ()) if x.name == name), None)
    if known is None:
        return node.attributes.get(name)
    value = node.attributes.get(name, known.default)
    if value is None and known.required:
        raise GraphError(f"the attribute '{name}' is missing")
    if known.kind == "string" and known.choices and value not in known.choices:
        raise GraphError(f"expected one of {', '.join(known.choices)} as '{name}', found '{value}'")
    return value


def _ports(parameters: Sequence[onnx.defs.OpSchema.FormalParameter]) -> tuple[PortSpec, ...]:
    option = onnx.defs.OpSchema.FormalParameterOption
    return tuple(
        PortSpec(p.name, p.option != option.Single, p.option == option.Variadic) for p in parameters
    )


def _choices(key: OpKey, name: str, kind: str) -> tuple[Any, ...]:
    if kind == "int":
        if name in _TYPE_ATTRIBUTES:
            return (0, *sorted(DTYPES)) if name == "output_dtype" else tuple(sorted(DTYPES))
        return (0, 1) if name in _FLAGS.split() else ()
    if kind != "string":
        return ()
    if (key.type, name) == ("GridSample", "mode") and key.version < 20:
        return "bilinear", "nearest", "bicubic"
    words = _WORDS.get(f"{key.type}.{name}", _WORDS.get(name, "")).split()
    if (key.type, name) == ("Resize", "coordinate_transformation_mode") and key.version < 13:
        words.append("tf_half_pixel_for_nn")
    parts = (word.partition("@") for word in words)
    return tuple(word for word, _, since in parts if int(since or 0) <= key.version)
