"""Reductions, normalisations and rankings."""

from __future__ import annotations

from opscope.engine.dialects.base import Binding
from opscope.engine.dialects.ir.table import (
    both,
    dtype_in,
    element_type,
    is_legacy,
    legacy,
    modern,
    with_indices,
)
from opscope.engine.dialects.vocabulary import (
    REQUIRED,
    Layer,
    choice,
    flag,
    integer,
    number,
    text,
)
from opscope.engine.errors import GraphError
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.core.formula import ints
from opscope.engine.ops.elementwise.arithmetic import (
    Casting,
)
from opscope.engine.ops.norm.composite_norms import (
    LocalResponse,
    NormalizeL2,
    ScaledNormalize,
    Standardize,
    TrailingNorm,
)
from opscope.engine.ops.norm.normalize import (
    LRN,
    BatchNorm,
    GroupNorm,
    MeanVarianceNorm,
)
from opscope.engine.ops.norm.softmax import Softmax
from opscope.engine.ops.reduction.decoding import (
    BestClasses,
    Bucketize,
    GreedyDecode,
    MaskedGreedyDecode,
)
from opscope.engine.ops.reduction.reduce import Cumulative, Reduce
from opscope.engine.ops.reduction.selection import TopK

_REDUCTIONS = {
    "Sum": "sum", "Mean": "mean", "Max": "max", "Min": "min", "Prod": "prod", "L1": "l1",
    "L2": "l2", "LogicalAnd": "min", "LogicalOr": "max", "And": "min", "Or": "max",
    "SumSquare": "sum_square", "LogSum": "log_sum", "LogSumExp": "log_sum_exp",
}  # fmt: skip
_RANKING = {
    "axis": integer(-1),
    "mode": choice("max", "min"),
    "sort": choice("value", "index", "none"),
}
_LRN = {"alpha": number(1e-4), "beta": number(0.75)}
_MVN = {"normalize_variance": flag(True), "eps": number(1e-9)}


@modern("ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd", "data axes", keep_dims=flag())
@modern("ReduceLogicalAnd ReduceLogicalOr", "data axes", keep_dims=flag())
@modern("ReduceL1 ReduceL2", "data axes", since=4, keep_dims=flag())
@legacy(
    " ".join(f"Reduce{name}" for name in _REDUCTIONS if "Logical" not in name),
    "data axes",
    keep_dims=flag(True),
)
def reduce(layer: Layer) -> Op:
    """Combines the elements along the given axes."""
    function = _REDUCTIONS[layer.type.removeprefix("Reduce")]
    return with_indices(layer, Reduce(function, layer["keep_dims"], noop_if_empty=True), 1)


@modern("CumSum", "data axis?", since=3, exclusive=flag(), reverse=flag())
def cumulative_sum(layer: Layer) -> Binding:
    """Gives running totals along an axis."""
    op = Cumulative("sum", layer["exclusive"], layer["reverse"])
    return Binding(op, [layer.input(0), layer.input(1) or ints(0)])


@both("SoftMax LogSoftmax", "data", since=8, axis=integer(1))
def softmax(layer: Layer) -> Op:
    """Exponentials that add up to 1 along an axis, or their logarithms."""
    return Softmax(layer["axis"], "softmax" if layer.type == "SoftMax" else "log_softmax")


@both(
    "TopK", "data k", "values indices", since=11, **_RANKING, index_element_type=element_type("i32")
)
def top_k(layer: Layer) -> Op:
    """Gives the k largest or smallest elements along an axis, and where they are."""
    op = TopK(layer["axis"], layer["mode"] == "max", layer["sort"] == "index", clamps=True)
    return Casting(op, (1,), results=(None, dtype_in(layer, "index_element_type")))


@legacy(
    "ArgMax",
    "data",
    top_k=integer(1),
    out_max_val=flag(),
    axis=integer(help="Without it, each whole item is ranked."),
)
def arg_max(layer: Layer) -> Op:
    """Gives the indices of the top_k largest elements or, with out_max_val, their values."""
    return BestClasses(layer["top_k"], layer["axis"], layer["out_max_val"])


@modern(
    "Bucketize",
    "data bounds",
    since=3,
    output_type=element_type("i64"),
    with_right_bound=flag(True),
)
def bucketize(layer: Layer) -> Op:
    """Counts how many of the bounds lie below each element."""
    return Bucketize(layer["with_right_bound"], dtype_in(layer, "output_type"))


@both("CTCGreedyDecoder", "scores mask", ctc_merge_repeated=flag(True))
def greedy_decoder(layer: Layer) -> Op:
    """Gives the best class of each step, without blanks, filled up with -1."""
    # Callers of the legacy layer mark the start of a sequence with a 0.
    return MaskedGreedyDecode(layer["ctc_merge_repeated"], unmasked=int(is_legacy(layer)))


@modern(
    "CTCGreedyDecoderSeqLen",
    "scores lengths blank_index?",
    "classes lengths",
    since=6,
    merge_repeated=flag(True),
    classes_index_type=element_type("i32"),
    sequence_length_type=element_type("i32"),
)
def greedy_decoder_with_lengths(layer: Layer) -> Op:
    """Gives the best class of each step, without blanks, filled up with -1, and their number."""
    types = dtype_in(layer, "classes_index_type"), dtype_in(layer, "sequence_length_type")
    return Casting(GreedyDecode(layer["merge_repeated"]), results=types)


@modern("BatchNormInference", "data gamma beta mean variance", since=5, epsilon=number(1e-5))
def batch_norm(layer: Layer) -> Op:
    """Normalises each channel: (data - mean) / sqrt(variance + epsilon) * gamma + beta."""
    return BatchNorm(layer["epsilon"])


@modern("BatchNormInference", "gamma beta data mean variance", epsilon=number(1e-5))
def first_batch_norm(layer: Layer) -> Binding:
    """Normalises each channel: (data - mean) / sqrt(variance + epsilon) * gamma + beta."""
    return Binding(batch_norm(layer), [layer.input(slot) for slot in (2, 0, 1, 3, 4)])


@legacy("BatchNormalization", "data weights biases", epsilon=number(REQUIRED))
def legacy_batch_norm(layer: Layer) -> Op:
    """Normalises each channel. The weights are its variance, and the biases its mean."""
    return Standardize(layer["epsilon"])


@modern(
    "GroupNormalization",
    "data scale bias",
    since=12,
    num_groups=integer(REQUIRED),
    epsilon=number(1e-5),
)
def group_norm(layer: Layer) -> Op:
    """Normalises each group of channels."""
    return GroupNorm(layer["num_groups"], layer["epsilon"])


@modern("MVN", "data", since=2, across_channels=flag(), **_MVN)
@legacy("MVN", "data", across_channels=flag(), **_MVN)
def mean_variance_norm(layer: Layer) -> Op:
    """Subtracts the mean of each channel or item, and may divide by its deviation."""
    norm = MeanVarianceNorm(layer["eps"], under_root=True, scales=layer["normalize_variance"])
    return TrailingNorm(norm, 1 if layer["across_channels"] else 2)


@modern("MVN", "data axes", since=6, **_MVN, eps_mode=choice("inside_sqrt", "outside_sqrt"))
def mean_variance_norm_over_axes(layer: Layer) -> Op:
    """Subtracts the mean over the axes, and may divide by the deviation."""
    return MeanVarianceNorm(
        layer["eps"], layer["eps_mode"] == "inside_sqrt", layer["normalize_variance"]
    )


@modern("NormalizeL2", "data axes", eps=number(1e-10), eps_mode=choice("add", "max"))
def normalize_l2(layer: Layer) -> Op:
    """Divides by the Euclidean norm over the axes."""
    return NormalizeL2(layer["eps"], layer["eps_mode"])


@legacy(
    "Normalize", "data weights?", eps=number(1e-10), across_spatial=flag(), channel_shared=flag()
)
def normalize(layer: Layer) -> Op:
    """Divides by the Euclidean norm over the channels or the whole item, then scales."""
    return ScaledNormalize(layer["eps"], layer["across_spatial"])


@both("GRN", "data", bias=number(1.0))
def global_response_norm(layer: Layer) -> Op:
    """Divides by the Euclidean norm over the channels."""
    return ScaledNormalize(layer["bias"])


@modern("LRN", "data axes", **_LRN, bias=number(1.0), size=integer(REQUIRED))
def local_response_norm(layer: Layer) -> Op:
    """Normalises locally: data / (bias + alpha * the mean square over a window) ^ beta."""
    return LocalResponse(LRN(layer["size"], layer["alpha"], layer["beta"], layer["bias"]))


@legacy(
    "Norm LRN",
    "data",
    **_LRN,
    k=number(1.0),
    region=text("across", "Channels; any other word means pixels."),
    **dict.fromkeys(("local-size", "local_size"), integer()),
)
def legacy_local_response_norm(layer: Layer) -> Op:
    """Normalises locally. It gives data / (k + alpha * the mean square over a window) ^ beta."""
    if (size := layer["local_size"] or layer["local-size"]) is None:
        raise GraphError("the attribute 'local-size' is missing")
    axes = (1,) if layer["region"].lower() == "across" else (2, 3)
    return LRN(size, layer["alpha"], layer["beta"], layer["k"], axes)
