"""The operators of ai.onnx.ml that prepare features and label results."""

from __future__ import annotations

from typing import Any

import numpy as np

from opscope.engine import limits
from opscope.engine.dialects.onnx.specs import setting
from opscope.engine.dialects.onnx.table import binds, required
from opscope.engine.errors import GraphError
from opscope.engine.graph.node import Node
from opscope.engine.graph.stored import Array
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.rare import features

ML = "ai.onnx.ml"
_LIST_TYPES = {"strings": object, "int64s": np.int64, "ints": np.int64, "floats": np.float32}


def typed_list(node: Node, stem: str) -> Array:
    """Whichever of the attributes `STEM_strings`, `STEM_int64s`, ... `STEM_tensor` is set."""
    if isinstance(tensor := node.attributes.get(f"{stem}_tensor"), Tensor):
        return tensor.array.ravel()
    for suffix, dtype in _LIST_TYPES.items():
        if values := node.attributes.get(f"{stem}_{suffix}"):
            return np.array(values, dtype)
    raise GraphError(f"none of its '{stem}' attributes is set")


def _translation(node: Node, keys: Array, values: Array) -> features.Translate:
    kind = {"O": "string", "f": "float"}.get(values.dtype.kind, "int64")
    tensor = node.attributes.get("default_tensor")
    if tensor is not None and tensor.size != 1:
        raise GraphError(f"expected one value as 'default_tensor', found {tensor.size}")
    default = setting(node, f"default_{kind}") if tensor is None else tensor.array.item()
    return features.Translate(keys, np.append(values, np.array([default], values.dtype)))


def _either_way(node: Node, words: Array, numbers: Array) -> Op:
    ways = _translation(node, words, numbers), _translation(node, numbers, words)
    return features.TranslateEitherWay(*ways)


@binds("LabelEncoder", domain=ML)
def label_encoder_by_position(node: Node) -> Op:
    words = typed_list(node, "classes")
    return _either_way(node, words, np.arange(len(words)))


@binds("LabelEncoder", since=2, domain=ML)
def label_encoder(node: Node) -> Op:
    return _translation(node, typed_list(node, "keys"), typed_list(node, "values"))


@binds("CategoryMapper", domain=ML)
def category_mapper(node: Node) -> Op:
    words = np.array(required(node, "cats_strings"), object)
    return _either_way(node, words, np.array(required(node, "cats_int64s"), np.int64))


@binds("OneHotEncoder", domain=ML)
def one_hot_encoder(node: Node) -> Op:
    return features.OneHotEncoder(typed_list(node, "cats"), bool(setting(node, "zeros")))


@binds("Scaler", domain=ML)
def scaler(node: Node) -> Op:
    offset, scale = setting(node, "offset") or 0, setting(node, "scale") or 1
    return features.Scaler(np.array(offset, np.float32), np.array(scale, np.float32))


@binds("Normalizer", domain=ML)
def normalizer(node: Node) -> Op:
    return features.Normalizer(setting(node, "norm"))


@binds("Binarizer", domain=ML)
def binarizer(node: Node) -> Op:
    return features.Binarizer(setting(node, "threshold"))


@binds("Imputer", domain=ML)
def imputer(node: Node) -> Op:
    replacements = typed_list(node, "imputed_value")
    kind = "float" if replacements.dtype.kind == "f" else "int64"
    return features.Imputer(setting(node, f"replaced_value_{kind}"), replacements)


@binds("ArrayFeatureExtractor", domain=ML)
def array_feature_extractor(node: Node) -> Op:
    return features.SelectFeatures()


@binds("FeatureVectorizer", domain=ML)
def feature_vectorizer(node: Node) -> Op:
    return features.JoinFeatures(required(node, "inputdimensions"))


@binds("ZipMap", domain=ML)
def zip_map(node: Node) -> Op:
    return features.ZipMap(tuple(typed_list(node, "classlabels").tolist()))


@binds("DictVectorizer", domain=ML)
def dict_vectorizer(node: Node) -> Op:
    return features.MapToRow(
        setting(node, "string_vocabulary") or required(node, "int64_vocabulary")
    )


@binds("CastMap", domain=ML)
def cast_map(node: Node) -> Op:
    types: dict[str, Any] = {"TO_FLOAT": np.float32, "TO_INT64": np.int64, "TO_STRING": object}
    dtype, width = np.dtype(types[setting(node, "cast_to")]), setting(node, "max_map")
    limits.TENSOR_BYTES.check(width * dtype.itemsize, "its output")
    return features.MapToRow(range(width) if setting(node, "map_form") == "SPARSE" else None, dtype)
