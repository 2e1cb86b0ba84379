"""The heads of object detectors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

from opscope.engine.dialects.ir.table import (
    both,
    dtype_in,
    element_type,
    is_legacy,
    legacy,
    modern,
)
from opscope.engine.dialects.vocabulary import (
    REQUIRED,
    Layer,
    choice,
    flag,
    integer,
    integers,
    number,
    numbers,
    text,
)
from opscope.engine.limits import Limit
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.elementwise.parametric_activations import RegionYolo
from opscope.engine.ops.shape.rearranging import (
    MergeAxes,
    ReorgYolo,
)
from opscope.engine.ops.vision.anchors import Anchor, PriorBoxes, PriorBoxesOf
from opscope.engine.ops.vision.detection import DetectionOutput, Proposal, RankedSuppression
from opscope.engine.ops.vision.regions import NonMaxSuppression

_GRID = {
    "variance": numbers((0.1,)),
    "step": number(0.0, "Pixels between cells; 0 spreads them evenly."),
    "offset": number(0.5),
    "clip": flag(),
}
_SSD = {
    **dict.fromkeys(
        ("min_size", "max_size", "aspect_ratio", "fixed_size", "fixed_ratio", "density"), numbers()
    ),
    "flip": flag(help="Adds the inverse of each aspect ratio."),
    "scale_all_sizes": flag(True),
    "min_max_aspect_ratios_order": flag(True),
}
_CLUSTERS = {
    "width": numbers(REQUIRED),
    "height": numbers(REQUIRED),
    "step_w": number(0.0),
    "step_h": number(0.0),
}
_CORNER, _CENTRE = "caffe.PriorBoxParameter.CORNER", "caffe.PriorBoxParameter.CENTER_SIZE"
_ANCHORS = Limit("anchors in a cell", 100_000)


def _stretched(size: float, ratio: float, **others: Any) -> Anchor:
    return Anchor(size * math.sqrt(ratio), size / math.sqrt(ratio), **others)


def _dense_anchors(layer: Layer, ratios: list[float]) -> Iterator[Anchor]:
    """Each fixed size is repeated on a grid of density by density places in its cell."""
    for size, density in zip(layer["fixed_size"], map(int, layer["density"]), strict=True):
        _ANCHORS.check(density**2 * len(layer["fixed_ratio"] or [1, *ratios]))
        gap = int(size) // density
        shifts = [gap * (index + 0.5) - int(size) // 2 for index in range(density)]
        for ratio in layer["fixed_ratio"] or (1, *ratios):
            for y, x in itertools.product(shifts, repeat=2):
                yield _stretched(size, ratio, shift=(x, y), clipped=True)


def _ssd_anchors(layer: Layer) -> Iterator[Anchor]:
    ratios: list[float] = []
    for ratio in layer["aspect_ratio"]:
        if all(abs(ratio - other) > 1e-6 for other in (1, *ratios)):
            ratios += [ratio, 1 / ratio] if layer["flip"] else [ratio]
    yield from _dense_anchors(layer, ratios)
    sizes, larger, scales_all = layer["min_size"], layer["max_size"], layer["scale_all_sizes"]
    for index, size in enumerate(sizes):
        between = [_stretched(math.sqrt(size * most), 1) for most in larger[index : index + 1]]
        stretched = [_stretched(size if scales_all else sizes[0], ratio) for ratio in ratios]
        stretched = stretched if scales_all or index == len(sizes) - 1 else []
        yield _stretched(size, 1)
        yield from (
            between + stretched if layer["min_max_aspect_ratios_order"] else stretched + between
        )


@both("PriorBox", "features image", since=8, **_SSD, **_GRID)
def prior_box(layer: Layer) -> Op:
    """Gives the corners and variances of boxes of several sizes and ratios at each cell."""
    step, anchors = layer["step"], tuple(_ssd_anchors(layer))
    offset, relative = layer["offset"] if step else 0.5, not layer["scale_all_sizes"]
    boxes = PriorBoxes(
        anchors,
        layer["variance"],
        (step, step),
        offset,
        layer["clip"],
        relative and not is_legacy(layer),
    )
    return PriorBoxesOf(boxes) if is_legacy(layer) else boxes


@modern("PriorBoxClustered", "features image", **_CLUSTERS, **_GRID)
@legacy(
    "PriorBoxClustered", "features image", **_CLUSTERS, **_GRID, img_h=integer(0), img_w=integer(0)
)
def clustered_prior_box(layer: Layer) -> Op:
    """Gives the corners and variances of boxes of the given widths and heights at each cell."""
    anchors = tuple(Anchor(*pair) for pair in zip(layer["width"], layer["height"], strict=True))
    steps = layer["step_w"] or layer["step"], layer["step_h"] or layer["step"]
    boxes = PriorBoxes(anchors, layer["variance"], steps, layer["offset"], layer["clip"])
    return PriorBoxesOf(boxes, (layer["img_h"], layer["img_w"])) if is_legacy(layer) else boxes


_DETECTION = {
    "num_classes": integer(help="By default, as many as the scores have."),
    "background_label_id": integer(0),
    "top_k": integer(-1, "The most candidates of a class."),
    "keep_top_k": integer(-1, "The most boxes of an item."),
    "nms_threshold": number(REQUIRED),
    "confidence_threshold": number(0.0),
    "objectness_score": number(0.0),
    "code_type": choice(_CORNER, _CENTRE),
    "share_location": flag(True),
    **dict.fromkeys(
        ("variance_encoded_in_target", "clip_before_nms", "clip_after_nms", "decrease_label_id"),
        flag(),
    ),
    "input_height": integer(1),
    "input_width": integer(1),
}
_DETECTION_INPUTS = "offsets scores priors first_scores? first_offsets?"


@modern("DetectionOutput", _DETECTION_INPUTS, since=8, **_DETECTION, normalized=flag())
@legacy("DetectionOutput", _DETECTION_INPUTS, **_DETECTION, normalized=flag(True), clip=flag())
def detection_output(layer: Layer) -> Op:
    """Gives rows of (item, class, score, left, top, right, bottom). An item of -1 ends them."""
    return DetectionOutput(
        classes=layer["num_classes"],
        background=layer["background_label_id"],
        centred=layer["code_type"] == _CENTRE,
        shares_location=layer["share_location"],
        has_variances=not layer["variance_encoded_in_target"],
        image=None if layer["normalized"] else (layer["input_width"], layer["input_height"]),
        least_score=layer["confidence_threshold"],
        least_objectness=layer["objectness_score"],
        overlap=layer["nms_threshold"],
        most_candidates=layer["top_k"],
        most_kept=layer["keep_top_k"],
        clip_before=layer["clip_before_nms"] or (is_legacy(layer) and layer["clip"]),
        clip_after=layer["clip_after_nms"],
        best_class_only=layer["decrease_label_id"],
    )


_PROPOSAL = {
    **dict.fromkeys(
        ("base_size", "feat_stride", "min_size", "pre_nms_topn", "post_nms_topn"), integer(REQUIRED)
    ),
    **dict.fromkeys(("ratio", "scale"), numbers(REQUIRED)),
    **dict.fromkeys(("box_coordinate_scale", "box_size_scale"), number(1.0)),
    "nms_thresh": number(REQUIRED),
    "clip_before_nms": flag(True),
    "clip_after_nms": flag(),
    "normalize": flag(),
    "framework": text(help="Empty for Caffe, or tensorflow."),
}


@both("Proposal", "scores offsets image_info", "regions scores", since=4, **_PROPOSAL)
def proposal(layer: Layer) -> Op:
    """Gives Faster R-CNN's best regions: rows of (item, left, top, right, bottom)."""
    return Proposal(
        base_size=layer["base_size"],
        ratios=layer["ratio"],
        scales=layer["scale"],
        stride=layer["feat_stride"],
        least_size=layer["min_size"],
        overlap=layer["nms_thresh"],
        most_candidates=layer["pre_nms_topn"],
        most_kept=layer["post_nms_topn"],
        divisors=(layer["box_coordinate_scale"], layer["box_size_scale"]),
        clip_before=layer["clip_before_nms"],
        clip_after=layer["clip_after_nms"],
        normalize=layer["normalize"],
        tensorflow=layer["framework"] == "tensorflow",
    )


@modern(
    "NonMaxSuppression",
    "boxes scores most? iou_threshold? score_threshold? soft_nms_sigma?",
    "indices scores count",
    since=9,
    box_encoding=choice("corner", "center"),
    sort_result_descending=flag(True),
    output_type=element_type("i64"),
)
def non_max_suppression(layer: Layer) -> Op:
    """Gives rows of (item, class, box) for the boxes that no better one overlaps."""
    suppression = NonMaxSuppression(layer["box_encoding"] == "center")
    return RankedSuppression(
        suppression, layer["sort_result_descending"], dtype_in(layer, "output_type")
    )


@both(
    "RegionYolo",
    "data",
    **dict.fromkeys(("classes", "coords", "num"), integer(REQUIRED)),
    do_softmax=flag(True),
    mask=integers(),
    anchors=numbers(),
    axis=integer(1),
    end_axis=integer(-1),
)
def region_yolo(layer: Layer) -> Op:
    """Turns YOLO's centres, objectness and class scores into probabilities."""
    flatten = MergeAxes(layer["axis"], layer["end_axis"]) if layer["do_softmax"] else None
    anchors = layer["num"] if flatten or not layer["mask"] else len(layer["mask"])
    return RegionYolo(anchors, layer["coords"], layer["classes"], flatten)


@both("ReorgYolo", "data", since=2, stride=integers(REQUIRED))
def reorg_yolo(layer: Layer) -> Op:
    """Moves pixels into channels in Darknet's order."""
    return ReorgYolo(layer["stride"][0])
