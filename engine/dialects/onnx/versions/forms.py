"""Operators whose inputs, attributes or meaning changed between opsets."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from opscope.engine.dialects.onnx.constant import constant
from opscope.engine.dialects.onnx.reductions import REDUCTIONS, SOFTMAXES
from opscope.engine.dialects.onnx.versions.site import (
    DOWN,
    UP,
    Outcome,
    Site,
    by_its_body,
    changed,
    crossing,
    given,
    retyped,
    value,
)
from opscope.engine.errors import UnsupportedError
from opscope.engine.graph.node import AttributeReference, Node
from opscope.engine.ops.core.formula import END

_LATER_REDUCTIONS = [name for name in REDUCTIONS if name != "ReduceSum"]
_OLD_HAMMING = {"alpha": 25 / 46, "beta": 21 / 46}
_PLAIN_REDUCTIONS = ("sum", "mean", "max", "min", "prod")  # of one element, they give it back


def _as_input(site: Site, node: Node, name: str, dtype: Any = np.int64) -> str:
    if (found := node.attributes.get(name)) is None:
        return ""
    if isinstance(found, AttributeReference) and site.target >= 12 and dtype is np.int64:
        label = site.around.free_name(f"{node.label}/{name}")
        key = node.op._replace(type="Constant", version=site.target)
        site.nodes.append(Node(key, label, label, (), (label,), {"value_ints": found}))
        return label
    return site.constant(found, dtype, name)


@crossing(UP, 7, "Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Less", "Greater")
@crossing(UP, 7, "PRelu")
def _broadcast_from_the_end(site: Site, node: Node) -> Outcome:
    """The second input used to line up with the first at `axis`."""
    a, b = node.inputs
    axis = value(node, "axis") if value(node, "broadcast") else None
    axis = 1 if node.type == "PRelu" else axis
    if axis is not None and (spare := site.rank(a) - axis % site.rank(a) - site.rank(b)) > 0:
        b = site.add("Unsqueeze", b, list(range(site.rank(b), site.rank(b) + spare)))
    return changed(node, [a, b], axis=None, broadcast=None)


@crossing(UP, 7, "BatchNormalization", "Dropout", "Gemm", "GRU", "LSTM", "RNN")
def _without_early_flags(site: Site, node: Node) -> Outcome:
    return changed(node, is_test=None, broadcast=None, output_sequence=None)


@crossing(UP, 13, "Squeeze", "Unsqueeze", "ReduceSum")
@crossing(UP, 18, *_LATER_REDUCTIONS)
def _axes_up(site: Site, node: Node) -> Outcome:
    return changed(node, [node.inputs[0], _as_input(site, node, "axes")], axes=None)


@crossing(DOWN, 13, "Squeeze", "Unsqueeze", "ReduceSum")
@crossing(DOWN, 18, *_LATER_REDUCTIONS)
def _axes_down(site: Site, node: Node) -> Outcome:
    x, listed = given(node, 2)
    axes = site.numbers(listed, "axes") if listed else ()
    if not axes and value(node, "noop_with_empty_axes"):
        return x if REDUCTIONS[node.type] in _PLAIN_REDUCTIONS else node
    return changed(node, [x], axes=axes or None, noop_with_empty_axes=None)


@crossing(DOWN, 11, "ArgMax", "ArgMin", "Compress", "Concat", "Flatten", "Split", "Squeeze")
@crossing(DOWN, 11, "Unsqueeze", *REDUCTIONS, *SOFTMAXES)
def _axes_from_the_front(site: Site, node: Node) -> Outcome:
    axis, axes = value(node, "axis", 0), value(node, "axes", ())
    if min((axis, *axes)) >= 0:
        return node
    rank = site.rank(node.inputs[0]) + len(axes) * (node.type == "Unsqueeze")
    if axes:
        return changed(node, axes=tuple(each % rank for each in axes))
    return changed(node, axis=axis + rank)


@crossing(DOWN, 11, "Gather")
def _gather_down(site: Site, node: Node) -> Outcome:
    x, indices = node.inputs
    known, shape = site.array(indices), site.fact(x).layout.shape
    size = shape[value(node, "axis", 0)] if shape else None
    if known is not None and (known < 0).any() and isinstance(size, int):
        return changed(node, [x, site.constant(known % size, known.dtype, "indices")])
    return node


@crossing(UP, 13, "Split")
def _split_up(site: Site, node: Node) -> Outcome:
    return changed(node, [node.inputs[0], _as_input(site, node, "split")], split=None)


@crossing(UP, 18, "Split")
def _split_counted(site: Site, node: Node) -> Outcome:
    return node if given(node, 2)[1] else changed(node, num_outputs=len(node.outputs))


@crossing(DOWN, 18, "Split")
def _split_uncounted(site: Site, node: Node) -> Outcome:
    (x, lengths), parts, axis = given(node, 2), len(node.outputs), value(node, "axis", 0)
    shape = site.fact(x).layout.shape
    if lengths or (shape and shape[axis] % parts == 0):
        return changed(node, num_outputs=None)
    if shape and isinstance(size := shape[axis], int):
        each = -(-size // parts)
        lengths = site.constant([each] * (parts - 1) + [size - each * (parts - 1)], what="split")
        return changed(node, [x, lengths], num_outputs=None)
    length = site.add("Gather", site.add("Shape", x), [axis])
    part = site.add("Div", site.add("Add", length, parts - 1), parts)
    return _pieces(site, x, axis, [site.add("Mul", part, n) for n in range(1, parts)])


@crossing(DOWN, 13, "Split")
def _split_down(site: Site, node: Node) -> Outcome:
    x, lengths = given(node, 2)
    if not lengths or site.array(lengths) is not None:
        return changed(node, [x], split=site.numbers(lengths, "lengths") if lengths else None)
    edges: list[str] = []
    for index in range(len(node.outputs) - 1):
        length = site.add("Gather", lengths, [index])
        edges.append(site.add("Add", edges[-1], length) if edges else length)
    return _pieces(site, x, value(node, "axis", 0), edges)


def _pieces(site: Site, x: str, axis: int, edges: list[str]) -> tuple[str, ...]:
    bounds = zip([[0], *edges], [*edges, [END]], strict=True)
    return tuple(site.add("Slice", x, start, end, [axis]) for start, end in bounds)


@crossing(UP, 10, "Slice")
def _slice_up(site: Site, node: Node) -> Outcome:
    names = ("starts", "ends", "axes")
    bounds = [_as_input(site, node, name) for name in names]
    return changed(node, [node.inputs[0], *bounds], **dict.fromkeys(names))


@crossing(DOWN, 11, "Slice")
def _slice_from_the_front(site: Site, node: Node) -> Outcome:
    x, starts, ends, axes, steps = given(node, 5)
    if axes and (known := site.array(axes)) is not None and (known < 0).any():
        axes = site.constant(known % site.rank(x), known.dtype, "axes")
    return changed(node, [x, starts, ends, axes, steps])


@crossing(DOWN, 10, "Slice")
def _slice_down(site: Site, node: Node) -> Outcome:
    x, starts, ends, axes, steps = given(node, 5)
    bounds = {"starts": site.numbers(starts, "starts"), "ends": site.numbers(ends, "ends")}
    listed = site.numbers(axes, "axes") if axes else None
    strides = site.numbers(steps, "steps") if steps else (1,)
    if set(strides) == {1}:
        return changed(node, [x], axes=listed, **bounds)
    for axis, *cut in zip(listed or range(len(strides)), *bounds.values(), strides, strict=True):
        if not isinstance(size := site.fact(x).shape[axis], int):
            raise UnsupportedError("before opset 10, it has no steps")
        x = site.add(
            "Gather", x, list(range(size)[max(cut[0], -size) : cut[1] : cut[2]]), axis=axis
        )
    return x


@crossing(UP, 10, "TopK")
def _top_k_up(site: Site, node: Node) -> Outcome:
    return changed(node, [node.inputs[0], site.constant([value(node, "k")], what="k")], k=None)


@crossing(DOWN, 11, "TopK")
def _top_k_sorted(site: Site, node: Node) -> Outcome:
    return changed(node, sorted=None)  # sorted is one of the orders that unsorted allows


@crossing(DOWN, 10, "TopK")
def _top_k_down(site: Site, node: Node) -> Outcome:
    return changed(node, node.inputs[:1], k=site.numbers(node.inputs[1], "K")[0])


@crossing(UP, 11, "Clip")
def _clip_up(site: Site, node: Node) -> Outcome:
    dtype = site.dtype(x := node.inputs[0])
    with np.errstate(over="ignore"):
        bounds = [_as_input(site, node, name, dtype) for name in ("min", "max")]
    return changed(node, [x, *bounds], min=None, max=None)


@crossing(DOWN, 11, "Clip")
def _clip_down(site: Site, node: Node) -> Outcome:
    x, low, high = given(node, 3)
    if all(site.array(bound) is not None for bound in (low, high) if bound):
        least, most = (float(site.numbers(b, "bounds")[0]) if b else None for b in (low, high))
        if least is None or most is None or least <= most:
            return changed(node, [x], min=least, max=most)
    return bounded(site, x, low, high)


def bounded(site: Site, x: str, low: str, high: str) -> str:
    x = site.add("Max", x, low) if low else x
    return site.add("Min", x, high) if high else x


@crossing(UP, 11, "Pad")
def _pad_up(site: Site, node: Node) -> Outcome:
    x = node.inputs[0]
    fill = _as_input(site, node, "value", site.dtype(x)) if value(node, "value") else ""
    return changed(node, [x, _as_input(site, node, "pads"), fill], pads=None, value=None)


@crossing(DOWN, 11, "Pad")
def _pad_down(site: Site, node: Node) -> Outcome:
    x, pads, fill = given(node, 3)
    number = float(site.numbers(fill, "value")[0]) if fill else None
    return changed(node, [x], pads=site.numbers(pads, "amounts"), value=number)


@crossing(DOWN, 18, "Pad")
def _pad_every_axis(site: Site, node: Node) -> Outcome:
    x, pads, fill, listed = given(node, 4)
    if listed:
        rank = site.rank(x)
        axes = [axis % rank for axis in site.numbers(listed, "axes")]
        count = len(axes)
        places = [
            axes.index(axis) + side if axis in axes else 2 * count
            for side in (0, count)
            for axis in range(rank)
        ]
        pads = site.add("Gather", site.add("Concat", pads, [0], axis=0), places)
    return changed(node, [x, pads, fill])


@crossing(UP, 10, "Dropout")
@crossing(DOWN, 10, "Dropout")
def _dropout_mask(site: Site, node: Node) -> Outcome:
    if any(name and site.around.is_read(name) for name in node.outputs[1:]):
        raise UnsupportedError("the type of its mask changed with opset 10")
    return replace(node, outputs=node.outputs[:1])


@crossing(UP, 12, "Dropout")
def _dropout_up(site: Site, node: Node) -> Outcome:
    return changed(node, [node.inputs[0], _as_input(site, node, "ratio", np.float32)], ratio=None)


@crossing(DOWN, 12, "Dropout")
def _dropout_down(site: Site, node: Node) -> Outcome:
    x, ratio, training = given(node, 3)
    if training and any(site.numbers(training, "training mode")):
        raise UnsupportedError("before opset 12, it has no training mode")
    known = site.array(ratio) if ratio else None
    return changed(node, [x], ratio=None if known is None else float(known.item()), seed=None)


@crossing(UP, 13, *SOFTMAXES)
def _softmax_up(site: Site, node: Node) -> Outcome:
    """It used to work on all the axes from `axis` on, as one."""
    x, axis = node.inputs[0], value(node, "axis", 1)
    shape = site.fact(x).layout.shape
    if axis == -1 or (shape and all(size == 1 for size in shape[axis:][1:])):
        return changed(node, axis=axis)
    rows = site.add(node.type, site.add("Flatten", x, axis=axis), axis=-1)
    return site.add("Reshape", rows, site.add("Shape", x))


@crossing(DOWN, 13, *SOFTMAXES)
def _softmax_down(site: Site, node: Node) -> Outcome:
    x, axis = node.inputs[0], value(node, "axis", -1)
    if axis == -1 or all(size == 1 for size in site.fact(x).shape[axis:][1:]):
        return changed(node, axis=axis)
    order = list(range(site.rank(x)))
    order[axis], order[-1] = order[-1], order[axis]
    last = site.add(node.type, site.add("Transpose", x, perm=tuple(order)), axis=-1)
    return site.add("Transpose", last, perm=tuple(order))


@crossing(DOWN, 11, "Gemm")
def _gemm_down(site: Site, node: Node) -> Outcome:
    a, b, c = given(node, 3)
    return changed(node, [a, b, c or site.constant([0], site.dtype(a), "C")])


@crossing(DOWN, 29, "Gemm")
def _gemm_of_matrices(site: Site, node: Node) -> Outcome:
    if site.rank(node.inputs[0]) == 2:
        return node
    if value(node, "transA"):
        raise UnsupportedError("before opset 29, it multiplies matrices only")
    a, b, c = given(node, 3)
    y = site.add("MatMul", a, site.add("Transpose", b) if value(node, "transB") else b)
    y = y if (alpha := value(node, "alpha", 1)) == 1 else site.add("Mul", y, alpha)
    c = site.add("Mul", c, beta) if c and (beta := value(node, "beta", 1)) != 1 else c
    return site.add("Add", y, c) if c else y


@crossing(DOWN, 14, "Reshape")
def _reshape_down(site: Site, node: Node) -> Outcome:
    if not value(node, "allowzero"):
        return node
    target = site.fact(node.inputs[1])
    if target.content is not None and 0 in target.sizes():
        raise UnsupportedError("before opset 14, a size of 0 cannot mean an empty axis")
    if not target.is_numeric:
        site.notes.append("if a computed size is 0, it now copies the input's")
    return changed(node, allowzero=None)


@crossing(DOWN, 15, "Shape")
def _shape_down(site: Site, node: Node) -> Outcome:
    start, end = value(node, "start", 0), value(node, "end", END)
    if (start, end) == (0, END):
        return changed(node, start=None, end=None)
    return site.add("Slice", site.add("Shape", node.inputs[0]), [start], [end])


@crossing(DOWN, 12, "Constant")
def _constant_as_a_tensor(site: Site, node: Node) -> Outcome:
    for name in node.attributes:
        value(node, name)
    return changed(node, None, **{**dict.fromkeys(node.attributes), "value": constant(node).tensor})


@crossing(DOWN, 9, "Constant")
def _constant_as_an_initializer(site: Site, node: Node) -> Outcome:
    if (tensor := value(node, "value")).dtype.kind == "f":
        return node
    return site.constant(tensor.array, tensor.dtype)


@crossing(UP, 14, "BatchNormalization")
def _batch_norm_up(site: Site, node: Node) -> Outcome:
    if any(node.outputs[1:]):
        raise UnsupportedError("its outputs for training changed with opset 14")
    return node


@crossing(UP, 21, "GroupNormalization")
def _group_norm_up(site: Site, node: Node) -> Outcome:
    """Its scale and bias used to be for each group, and are now for each channel."""
    x, *terms = node.inputs
    groups = value(node, "num_groups")
    if not isinstance(channels := site.fact(x).shape[1], int):
        raise UnsupportedError("its number of channels would have to be known")
    owners = [channel * groups // channels for channel in range(channels)]
    return changed(node, [x, *(site.add("Gather", term, owners) for term in terms)])


@crossing(UP, 11, "Scatter")
def _scatter_up(site: Site, node: Node) -> Outcome:
    return retyped(node, "ScatterElements")


@crossing(DOWN, 11, "ScatterElements")
def _scatter_down(site: Site, node: Node) -> Outcome:
    return _axes_from_the_front(site, retyped(node, "Scatter"))


@crossing(UP, 9, "Scan")
@crossing(DOWN, 9, "Scan")
def _scan(site: Site, node: Node) -> Outcome:
    raise UnsupportedError("in opset 8 it scans a batch, and from opset 9 a single sequence")


@crossing(UP, 20, "DFT")
def _dft_up(site: Site, node: Node) -> Outcome:
    axis = site.constant(value(node, "axis", 1), what="axis")
    return changed(node, [*given(node, 2), axis], axis=None)


@crossing(DOWN, 20, "DFT")
def _dft_down(site: Site, node: Node) -> Outcome:
    x, length, axis = given(node, 3)
    chosen = site.numbers(axis, "axis")[0] if axis else -2
    return changed(node, [x, length], axis=chosen % site.rank(x))


@crossing(UP, 29, "HammingWindow")
def _hamming_up(site: Site, node: Node) -> Outcome:
    return changed(node, None, **_OLD_HAMMING)


@crossing(DOWN, 29, "HammingWindow")
def _hamming_down(site: Site, node: Node) -> Outcome:
    if all(np.isclose(value(node, name, 0), old) for name, old in _OLD_HAMMING.items()):
        return changed(node, alpha=None, beta=None)
    return by_its_body(site, node)


@crossing(UP, 13, "MeanVarianceNormalization")
@crossing(DOWN, 29, "MeanVarianceNormalization")
def _with_its_axes(site: Site, node: Node) -> Outcome:
    """ONNX's own inference fails on the default."""
    return changed(node, axes=node.attributes.get("axes", (0, 2, 3)))


@crossing(DOWN, 28, "Mod")
def _floored_floats(site: Site, node: Node) -> Outcome:
    a, b = node.inputs
    if value(node, "fmod") or site.dtype(a).kind in "iu":
        return node
    rest = site.add("Mod", a, b, fmod=1)
    is_opposed = site.add("Less", site.add("Mul", site.add("Sign", rest), site.add("Sign", b)), 0)
    return site.add("Where", is_opposed, site.add("Add", rest, b), rest)


@crossing(DOWN, 19, "Cast", "CastLike", "QuantizeLinear")
def _without_saturation(site: Site, node: Node) -> Outcome:
    return changed(node, saturate=None)  # it concerns only types that came with it


@crossing(DOWN, 21, "QuantizeLinear")
def _codes_typed_by_their_zero_point(site: Site, node: Node) -> Outcome:
    x, scale, zero = given(node, 3)
    if value(node, "output_dtype") and not zero:
        zeros = np.zeros(site.fact(scale).shape)  # type: ignore[type-var]
        zero = site.constant(zeros, site.dtype(node.outputs[0]), "zero_point")
    return changed(node, [x, scale, zero], output_dtype=None)


@crossing(DOWN, 13, "QuantizeLinear", "DequantizeLinear")
def _one_scale(site: Site, node: Node) -> Outcome:
    x, scale, zero = given(node, 3)
    if site.fact(scale).layout.element_count == 1:
        return changed(node, axis=None)
    site.notes.append("runtimes will not see it as quantisation")
    along = [-1] + [1] * (site.rank(x) - 1 - value(node, "axis", 1) % site.rank(x))
    scale = site.add("Reshape", scale, along)
    zero = zero and site.add("Reshape", site.cast(zero, np.float32), along)
    if node.type == "DequantizeLinear":
        x = site.cast(x, np.float32)
        return site.add("Mul", site.add("Sub", x, zero) if zero else x, scale)
    codes, dtype = site.add("Round", site.add("Div", x, scale)), site.dtype(node.outputs[0])
    codes = site.add("Add", codes, zero) if zero else codes
    return site.cast(site.add("Clip", codes, np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)
