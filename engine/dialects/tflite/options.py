"""An operator's options as a node's attributes, and back, going by LiteRT's own schema."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from opscope.engine.dialects.attribute_text import parse_attribute
from opscope.engine.dialects.base import AttributeSpec
from opscope.engine.dialects.vocabulary import FLAG


def names_in(enumeration: type) -> dict[int, str]:
    return {value: name for name, value in vars(enumeration).items() if not name.startswith("_")}


BUILTINS, TYPE_NAMES = names_in(schema.BuiltinOperator), names_in(schema.TensorType)
# By the schema's names. A resource is the handle of a variable, and a variant holds anything.
DTYPES: dict[str, np.dtype[Any]] = {"STRING": np.dtype(object)} | {
    name: np.dtype(getattr(ml_dtypes, name.lower(), name.lower()))
    for name in TYPE_NAMES.values()
    if hasattr(ml_dtypes, name.lower()) or hasattr(np, name.lower())
}

_ENUMERATIONS = {
    "padding": schema.Padding,
    "fusedActivationFunction": schema.ActivationFunctionType,
    "weightsFormat": schema.FullyConnectedOptionsWeightsFormat,
    "kernelType": schema.LSTMKernelType,
    "mode": schema.MirrorPadMode,
    "combiner": schema.CombinerType,
    **dict.fromkeys(
        ("quantizedBiasType", "inDataType", "outDataType", "outputType", "outType", "idxOutType",
         "keyDtype", "valueDtype"),
        schema.TensorType,
    ),
}  # fmt: skip
# The kinds of the fields whose default does not show it. Others of that sort are not attributes.
_KINDS = {
    "newShape": "ints", "squeezeDims": "ints", "boundaries": "floats",
    "container": "string", "sharedName": "string", "name": "string",
}  # fmt: skip
# Where the table's name does not follow from the operator's.
_TABLES = {
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"), "Pool2D"),
    **dict.fromkeys(
        ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "REDUCE_ANY", "REDUCE_ALL"),
        "Reducer",
    ),
    "L2_NORMALIZATION": "L2Norm",
    "CONV_3D_TRANSPOSE": "Conv3D",
}


@cache
def options_table(op_type: str) -> Any:
    """The schema's class for a builtin operator's options; None if it has none."""
    wanted = (_TABLES.get(op_type, op_type).replace("_", "") + "OptionsT").lower()
    return next((table for name, table in vars(schema).items() if name.lower() == wanted), None)


def _snake(field: str) -> str:
    return re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", field)


@cache
def subgraph_fields(table: Any) -> dict[str, str]:
    """The fields that hold a subgraph's index, each with the name of that subgraph in the node."""
    fields = [field for field in vars(table()) if field.endswith("SubgraphIndex")]
    return {field: _snake(field.removesuffix("SubgraphIndex")) for field in fields}


@cache
def option_specs(table: Any) -> dict[str, AttributeSpec]:
    """By the names of the table's fields."""
    specs = {}
    for field, default in vars(table()).items():
        name = _snake(field)
        if field in _ENUMERATIONS:
            names = names_in(_ENUMERATIONS[field])
            specs[field] = AttributeSpec(name, "string", names[default], False, (*names.values(),))
        elif isinstance(default, bool):
            specs[field] = AttributeSpec(name, "string", FLAG[default], choices=FLAG)
        elif field in _KINDS:
            specs[field] = AttributeSpec(
                name, _KINDS[field], "" if _KINDS[field] == "string" else ()
            )
        elif default is not None and field not in subgraph_fields(table):
            # The schema's 0 is no use to a new node.
            is_size = re.match("stride|filter|blockSize|numSplits|rank|beta", field)
            specs[field] = AttributeSpec(name, type(default).__name__, default + bool(is_size))
    return specs


def attributes_of(options: Any) -> dict[str, Any]:
    """Of one of the schema's tables of options."""
    attributes: dict[str, Any] = {}
    table: Any = type(options)
    for field, spec in option_specs(table).items():
        value = getattr(options, field)
        if field in _ENUMERATIONS:
            value = names_in(_ENUMERATIONS[field]).get(value, str(value))
        elif spec.choices:
            value = FLAG[bool(value)]
        elif isinstance(value, bytes):
            value = value.decode(errors="replace")
        elif isinstance(value, np.ndarray):
            value = tuple(value.tolist())
        if value is not None:
            attributes[spec.name] = value
    return attributes


def options_of(op_type: str, attributes: Mapping[str, Any]) -> Any:
    """The reverse, but for subgraphs' indices. Attributes that are no options are passed over."""
    if (table := options_table(op_type)) is None:
        return None
    options = table()
    for field, spec in option_specs(table).items():
        given = spec.name in attributes
        value = parse_attribute(spec, attributes[spec.name]) if given else spec.default
        if field in _ENUMERATIONS:
            value = getattr(_ENUMERATIONS[field], value)
        elif spec.choices:
            value = value == "true"
        if given or value not in ("", ()):
            setattr(options, field, list(value) if isinstance(value, tuple) else value)
    return options
