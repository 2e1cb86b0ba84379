"""Nodes as the schema's operators."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from opscope.engine.dialects.tflite.options import (
    BUILTINS,
    option_specs,
    options_of,
    subgraph_fields,
)
from opscope.engine.formats.tflite.custom_options import custom_bytes
from opscope.engine.formats.tflite.origins import MalformedError
from opscope.engine.formats.tflite.read import with_assignments
from opscope.engine.formats.tflite.tensors import listed, text
from opscope.engine.formats.tflite.write_tensors import TensorList
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.node import Node

_NUMBERS = {name: number for number, name in BUILTINS.items()}
_CUSTOM, _PLACEHOLDER = _NUMBERS["CUSTOM"], _NUMBERS["PLACEHOLDER_FOR_GREATER_OP_CODES"]
_FIRST_VERSIONS = {"BROADCAST_TO": 2}  # that LiteRT takes
# LiteRT counts their inputs, so those that are left out must still be listed.
_LEAST_INPUTS = {"UNIDIRECTIONAL_SEQUENCE_LSTM": 20}
_INTERMEDIATES = ("intermediate_scales", "intermediate_zero_points")


def stored_nodes(graph: Graph) -> list[Node]:
    """In the order in which they run, and without the edges that the reader added."""
    nodes = graph.sorted_nodes()
    stored = [replace(x, inputs=x.inputs[:1]) if x.type == "READ_VARIABLE" else x for x in nodes]
    for node, reread in zip(nodes, with_assignments(stored), strict=True):
        if any(node.inputs[1:]) and node.inputs != reread.inputs:
            raise MalformedError(
                f"'{node.label}' passes on '{node.inputs[1]}', which no ASSIGN_VARIABLE before it "
                "stores; disconnect that input"
            )
        for inner in node.subgraphs.values():
            if outer := [name for name in inner.free_names if graph.defines(name)]:
                raise MalformedError(
                    f"a subgraph of '{node.label}' reads '{outer[0]}' from outside, and in this "
                    "format it can read only its own inputs"
                )
    return stored


def operator_table(
    node: Node, tensors: TensorList, codes: list[Any], place: Callable[[Graph], int]
) -> Any:
    """`codes` is the file's list of operator codes, and `place` gives a subgraph's index."""
    origin = node.origin
    if is_kept := origin is not None and _type_of(codes[origin.table.opcodeIndex]) == node.type:
        table = copy.copy(origin.table)
        table.intermediates = [tensors.moved[i] for i in listed(table.intermediates)] or None
    else:
        table = schema.OperatorT(_code_index(node, codes))
    old = origin.attributes if is_kept else {}
    if not is_kept or node.attributes != old:
        _set_options(table, node, old)
    if any(node.attributes.get(name) != old.get(name) for name in _INTERMEDIATES):
        pairs = zip(*(node.attributes.get(name, ()) for name in _INTERMEDIATES), strict=False)
        table.intermediates = [tensors.intermediate(node, *pair) for pair in pairs] or None
    for union in ("builtinOptions", "builtinOptions2") if node.subgraphs else ():
        if options := copy.copy(getattr(table, union)):
            for field, name in subgraph_fields(options.__class__).items():
                setattr(options, field, place(node.subgraphs[name]))
            setattr(table, union, options)
    table.inputs, table.outputs = tensors.indices(node.inputs), tensors.indices(node.outputs)
    table.inputs += [-1] * (_LEAST_INPUTS.get(node.type, 0) - len(table.inputs))
    if node.type == "CONV_2D" and len(node.inputs) == 2:  # LiteRT insists on a bias
        table.inputs.append(tensors.zero_bias(node))
    if len(listed(table.mutatingVariableInputs)) not in (0, len(table.inputs)):
        table.mutatingVariableInputs = None
    return table


def _number(code: Any) -> int:
    return max(code.builtinCode, code.deprecatedBuiltinCode)


def _type_of(code: Any) -> str:
    name = BUILTINS.get(_number(code), f"BUILTIN_{_number(code)}")
    return text(code.customCode) or name if name == "CUSTOM" else name


def _builtin(op_type: str) -> int | None:
    unknown = op_type.removeprefix("BUILTIN_")
    return int(unknown) if unknown != op_type and unknown.isdecimal() else _NUMBERS.get(op_type)


def _code_index(node: Node, codes: list[Any]) -> int:
    version = max(node.op.version, _FIRST_VERSIONS.get(node.type, 1))
    for index, code in enumerate(codes):
        if _type_of(code) == node.type and code.version >= version:
            return index
    number = _builtin(node.type)
    number, name = (_CUSTOM, node.type.encode()) if number is None else (number, None)
    codes.append(schema.OperatorCodeT(min(number, _PLACEHOLDER), name, version, number))
    return len(codes) - 1


def _set_options(table: Any, node: Node, old: Any) -> None:
    if _builtin(node.type) is None:
        raw = b"" if table.customOptions is None else table.customOptions.tobytes()
        table.customOptions = np.frombuffer(custom_bytes(node, raw), np.uint8)
        table.largeCustomOptionsOffset = table.largeCustomOptionsSize = 0
        return
    if (options := options_of(node.type, node.attributes)) is None:
        if old:
            raise MalformedError(f"writing the options of '{node.label}' is not implemented")
        return
    kind = options.__class__.__name__.removesuffix("T")
    union = "" if hasattr(schema.BuiltinOptions, kind) else "2"
    if isinstance(before := getattr(table, f"builtinOptions{union}"), options.__class__):
        shown = option_specs(options.__class__)
        vars(options).update({k: v for k, v in vars(before).items() if k not in shown})
    setattr(table, f"builtinOptions{union}", options)
    number = getattr(getattr(schema, f"BuiltinOptions{union}"), kind)
    setattr(table, f"builtinOptions{union}Type", number)
