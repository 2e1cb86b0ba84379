"""Seeded damage to model files, and what a user would then do with them."""

import math
import random
import re
import shutil
import time
from functools import cache

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from onnx import numpy_helper

from opscope.engine.failures import log_path
from tests.support.cli import opscope

_NUMBERS = (0, 1, -1, 2, 3, -2, 5, 7, 64, 255, -100, 65536, 2**31 - 1, -(2**31), 2**40, 2**63 - 1)
_FLOATS = (0.0, -1.0, 0.5, 1e-30, 1e30, float("nan"), float("inf"))
_WORDS = ("", "x", "-1", "0", "1,1", "0,0,0,0,0", "1e9", "nan", "FP16", "i64", "true", "?", "1..3")


def write_mutant(source, folder, seed):
    """Half are damaged as bytes, and half in ways that get past the parser. Returns its path."""
    rng, data = random.Random(seed), source.read_bytes()
    if rng.random() < 0.3 or source.suffix == ".tza":
        data = _damaged(data, rng)
    elif source.suffix == ".onnx":
        data = _rewritten_onnx(data, rng)
    elif source.suffix == ".tflite":
        data = _rewritten_tflite(data, rng)
    else:
        data = _rewritten_xml(data, rng)
    (folder / source.name).write_bytes(data)
    for weights in (source.with_suffix(".bin"), source.with_suffix(".data")):
        if weights.exists() and not (folder / weights.name).exists():
            shutil.copy(weights, folder)
    return folder / source.name


def use(path, seed, seconds=math.inf):
    """Returns the exit statuses. Raises `AssertionError` if Opscope failed, or `TimeoutError`."""
    deadline = time.monotonic() + seconds
    extra = [
        ("run", path, "--optimize"),
        ("run", path, "--stop-on", "nonfinite", "--json"),
        ("convert", path, path.with_name(f"saved{path.suffix}")),
        ("convert", path, path.with_name("standard.onnx"), "--standard"),
    ][seed % 4]
    statuses = [_outcome("inspect", path, "--json").status]
    for command in (("run", path), extra) if statuses != [2] else ():
        limit = ("--time-limit", max(deadline - time.monotonic(), 0.01))
        outcome = _outcome(*command, *(limit if command[0] == "run" else ()))
        if "the time limit of" in outcome.err:
            raise TimeoutError(outcome.err.strip())
        statuses.append(outcome.status)
    return statuses


def _outcome(*arguments):
    outcome = opscope(*arguments)
    if "Opscope failed" in outcome.out + outcome.err:
        logged = log_path().read_text().splitlines()[-12:] if log_path().exists() else ()
        raise AssertionError("\n".join((f"{arguments[0]}: {outcome.err.strip()}", *logged)))
    return outcome


def _damaged(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice((1, 1, 2, 8))):
        # The structure of a large file is at its ends, with weights between.
        reach = min(len(data), rng.choice((200, 4000, len(data))))
        at = rng.choice((rng.randrange(reach), len(data) - 1 - rng.randrange(reach)))
        kind = rng.random()
        if kind < 0.8:
            data[at] = rng.choice((0, 1, 0x7F, 0xFF, data[at] ^ 1 << rng.randrange(8)))
        elif kind < 0.9:
            data[at:at] = rng.randbytes(rng.randint(1, 8))
        else:
            del data[max(at, 1) : at + rng.choice((1, 16, len(data)))]
    return bytes(data)


@cache
def _operator_types():
    return sorted({schema.name for schema in onnx.defs.get_all_schemas()})


def _rewritten_onnx(data, rng):
    model = onnx.load_from_string(data)
    for _ in range(rng.choice((1, 1, 2, 4))):
        graphs = [model.graph]
        for graph in graphs:
            graphs += [a.g for node in graph.node for a in node.attribute if a.g.node]
        graph = rng.choice(graphs[:1] * 2 + graphs)
        if graph.node:
            rng.choice(_ONNX_CHANGES)(model, graph, rng.choice(graph.node), rng)
    return model.SerializeToString()


def _change_attribute(model, graph, node, rng):
    node = rng.choice([each for each in graph.node if each.attribute] or [node])
    if not node.attribute or rng.random() < 0.15:
        name = rng.choice(("axis", "axes", "group", "pads", "strides", "perm", "to", "mode"))
        node.attribute.append(onnx.helper.make_attribute(name, rng.choice((1, [0], "x", 0.5))))
    attribute = rng.choice(node.attribute)
    if attribute.HasField("t"):
        _spoil(attribute.t, rng)
    elif rng.random() < 0.15:
        node.attribute.remove(attribute)
    elif attribute.ints:
        at = rng.randrange(len(attribute.ints))
        attribute.ints[at : at + 1] = rng.choices(_NUMBERS, k=rng.choice((1, 1, 1, 0, 2)))
    else:
        attribute.i, attribute.f = rng.choice(_NUMBERS), rng.choice(_FLOATS)
        attribute.s = rng.choice(_WORDS).encode()


def _change_constant(model, graph, node, rng):
    small = [tensor for tensor in graph.initializer if tensor.data_type in (6, 7)]
    if tensors := rng.choice((small, small, graph.initializer)) or graph.initializer:
        _spoil(rng.choice(tensors), rng)


def _spoil(tensor, rng):
    kind = rng.random()
    try:
        array = None if tensor.external_data else numpy_helper.to_array(tensor).copy()
    except (ValueError, TypeError, KeyError, OverflowError):  # spoilt already
        array = None
    if kind < 0.1 or array is None or not array.size or array.dtype.kind not in "iuf":
        tensor.data_type = rng.randrange(26)
    elif kind < 0.2:
        tensor.dims[rng.randrange(len(tensor.dims) + 1) :] = [rng.choice(_NUMBERS)]
    else:
        with np.errstate(all="ignore"):
            values = np.array(rng.choice(_FLOATS if array.dtype.kind == "f" else _NUMBERS))
            array.flat[rng.randrange(array.size)] = values.astype(array.dtype)
            forms = array, array.ravel(), array.T, array[None], array.ravel()[:0]
            array = rng.choice((array,) * 5 + forms + (array.astype(rng.choice("qfd?")),))
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def _rewire(model, graph, node, rng):
    names = [name for each in graph.node for name in (*each.input, *each.output)]
    ports = rng.choice((node.input, node.input, node.output))
    at = rng.randrange(len(ports) + 1)
    ports[at : at + 1] = rng.choices([*names, "", "nowhere"], k=rng.choice((1, 1, 1, 0, 2)))


def _retype(model, graph, node, rng):
    node.op_type = rng.choice(_operator_types())


def _remove(model, graph, node, rng):
    graph.node.remove(node)


def _change_input(model, graph, node, rng):
    if values := [*graph.input[:2], *graph.output[:1]]:
        kind = rng.choice(values).type.tensor_type
        if rng.random() < 0.3 or not kind.shape.dim:
            kind.elem_type = rng.randrange(26)
        elif rng.random() < 0.2:
            del kind.shape.dim[rng.randrange(len(kind.shape.dim))]
        else:
            rng.choice(kind.shape.dim).dim_value = rng.choice(_NUMBERS)


def _change_opset(model, graph, node, rng):
    for opset in model.opset_import[:1]:
        opset.version = rng.randrange(-1, 30)


_ONNX_CHANGES = (
    *(_change_attribute, _change_constant) * 3,
    *(_rewire, _retype) * 2,
    _remove,
    _change_input,
    _change_opset,
)


def _rewritten_xml(data, rng):
    for _ in range(rng.choice((1, 1, 2, 4))):
        pattern = rng.choice((rb'="([^"]*)"', rb'<data [^>]*?"([^"=]*)"[^">]*>', rb"<dim>([^<]*)<"))
        pattern = rng.choice((pattern,) * 4 + (rb'( [\w-]+="[^"]*")', rb"(<[^<>]*/>)"))
        if found := list(re.finditer(pattern, data)):
            (start, end), other = rng.choice(found).span(1), rng.choice(found)[1]
            items = data[start:end].split(b",")
            items[rng.randrange(len(items))] = str(rng.choice(_NUMBERS)).encode()
            new = rng.choice((b",".join(items),) * 3 + (rng.choice(_WORDS).encode(), other))
            whole = data[start : start + 1] in (b" ", b"<")
            data = data[:start] + (rng.choice((b"", other)) if whole else new) + data[end:]
    return data


def _rewritten_tflite(data, rng):
    root = schema.ModelT.InitFromPackedBuf(data, 0)
    for _ in range(rng.choice((1, 1, 2, 4))):
        graph = rng.choice(root.subgraphs[:1] * 2 + root.subgraphs)
        operator, tensor = rng.choice(graph.operators), rng.choice(graph.tensors)
        buffers = [root.buffers[x.buffer % len(root.buffers)] for x in graph.tensors if x.type == 2]
        settings = [x for x in buffers if x.data is not None and 0 < len(x.data) <= 64]
        if settings and rng.random() < 0.25:  # sizes, axes and paddings, which are int32
            buffer = rng.choice(settings)
            buffer.data = _other(buffer.data.view(np.int32), rng).view(np.uint8)
            continue
        options = operator.builtinOptions or operator.builtinOptions2
        code = root.operatorCodes[operator.opcodeIndex % len(root.operatorCodes)]
        fed = graph.tensors[graph.inputs[0] % len(graph.tensors)] if len(graph.inputs) else None
        tables = [options] * 3 + [operator, tensor, tensor.quantization] * 2
        tables += [code, fed, graph, tensor.sparsity, *(root.signatureDefs or ())[:1]]
        table = rng.choice([table for table in tables if table])
        fields = [
            (name, value)
            for name, value in vars(table).items()
            if isinstance(value, int | float | np.ndarray) and not name.endswith("Type")
        ]
        if fields:
            name, old = rng.choice(fields)
            setattr(table, name, _other(old, rng))
            try:
                table.Pack(flatbuffers.Builder(0))
            except TypeError:  # the field's type has no such number
                setattr(table, name, old)
    builder = flatbuffers.Builder(0)
    builder.Finish(root.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _other(value, rng):
    """Another number, or the vector with one element changed, dropped or doubled."""
    if isinstance(value, bool):
        return not value
    if isinstance(value, float):
        return rng.choice(_FLOATS)
    if isinstance(value, int):
        return rng.choice((rng.choice(_NUMBERS), rng.randrange(20), rng.randrange(160)))
    items = value.tolist()
    if items:
        at = rng.randrange(len(items))
        items[at : at + 1] = [_other(items[at], rng)] * rng.choice((1, 1, 1, 1, 0, 2))
    return np.array(items).astype(value.dtype)
