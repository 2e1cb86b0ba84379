"""Resize, Upsample, RoiAlign and GridSample across opsets."""

from __future__ import annotations

from typing import Any

import numpy as np

from opscope.engine.dialects.onnx.versions.site import (
    DOWN,
    UP,
    Outcome,
    Site,
    changed,
    crossing,
    given,
    retyped,
    value,
)
from opscope.engine.errors import UnsupportedError
from opscope.engine.graph.node import Node

_COORDINATES = "coordinate_transformation_mode"
_SINCE_11 = (
    _COORDINATES,
    "nearest_mode",
    "cubic_coeff_a",
    "exclude_outside",
    "extrapolation_value",
)


@crossing(UP, 7, "Upsample")
def _scales_for_every_axis(site: Site, node: Node) -> Outcome:
    scales = (1.0, 1.0, value(node, "height_scale"), value(node, "width_scale"))
    mode = value(node, "mode", "nearest").replace("bilinear", "linear")
    return changed(node, scales=scales, mode=mode, height_scale=None, width_scale=None)


@crossing(UP, 9, "Upsample")
def _scales_as_an_input(site: Site, node: Node) -> Outcome:
    scales = site.constant(value(node, "scales"), np.float32, "scales")
    return changed(node, [node.inputs[0], scales], scales=None)


@crossing(DOWN, 9, "Upsample")
def _scales_as_an_attribute(site: Site, node: Node) -> Outcome:
    return changed(node, node.inputs[:1], scales=site.numbers(node.inputs[1], "scales"))


@crossing(UP, 10, "Upsample")
def _upsample_up(site: Site, node: Node) -> Outcome:
    mode = value(node, "mode", "nearest").replace("bilinear", "linear")
    if site.target == 10:
        return changed(retyped(node, "Resize"), mode=mode)
    return _asymmetric(site, node.inputs[0], node.inputs[1], mode, "floor")


@crossing(DOWN, 10, "Resize")
def _resize_as_upsample(site: Site, node: Node) -> Outcome:
    if min(site.numbers(node.inputs[1], "scales")) < 1:
        raise UnsupportedError("before opset 10, nothing shrinks an image")
    return retyped(node, "Upsample")


def _asymmetric(site: Site, x: str, scales: str, mode: str, rounding: str) -> str:
    settings: dict[str, Any] = {_COORDINATES: "asymmetric", "nearest_mode": rounding}
    return site.add("Resize", x, "", scales, mode=mode, **settings)


@crossing(UP, 11, "Resize")
def _resize_up(site: Site, node: Node) -> Outcome:
    """The nearest pixel used to be the one before on an axis that grows, and else the one after."""
    (x, scales), mode = node.inputs, value(node, "mode", "nearest")
    known = site.array(scales)
    if mode != "nearest" or (known is not None and known.min() >= 1):
        return _asymmetric(site, x, scales, mode, "floor")
    x = _asymmetric(site, x, site.add("Min", scales, 1), mode, "ceil")
    if known is not None and known.max() <= 1:
        return x
    return _asymmetric(site, x, site.add("Max", scales, 1), mode, "floor")


@crossing(DOWN, 11, "Resize")
def _resize_down(site: Site, node: Node) -> Outcome:
    x, _, scales, sizes = given(node, 4)
    if sizes:
        pairs: Any = zip(site.fact(sizes).sizes(), site.fact(x).shape, strict=True)
        factors = [new // old if old * (new // old) == new else None for new, old in pairs]
        if not all(isinstance(factor, int) for factor in factors):
            raise UnsupportedError("before opset 11, it takes scales and not sizes")
        scales = site.constant(factors, np.float32, "scales")
    coordinates = value(node, _COORDINATES, "half_pixel")
    is_same = coordinates == "asymmetric"
    if value(node, "mode", "nearest") == "nearest":
        known = site.numbers(scales, "scales")
        rounding = value(node, "nearest_mode", "round_prefer_floor")
        is_same &= (rounding == "floor" and min(known) >= 1) or (
            rounding == "ceil" and max(known) <= 1
        )
        is_centred = coordinates in ("half_pixel", "pytorch_half_pixel") and "round" in rounding
        is_same |= is_centred and all(factor == int(factor) for factor in known)
    if not is_same:
        raise UnsupportedError(f"before opset 11, it cannot place pixels as '{coordinates}' does")
    return changed(node, [x, scales], **dict.fromkeys(_SINCE_11))


@crossing(UP, 13, "Resize")
def _without_empty_inputs(site: Site, node: Node) -> Outcome:
    counts = [name and site.fact(name).layout.element_count for name in node.inputs[1:]]
    kept = ["" if count == 0 else name for name, count in zip(node.inputs[1:], counts, strict=True)]
    return changed(node, [node.inputs[0], *kept])


@crossing(DOWN, 13, "Resize")
def _with_empty_inputs(site: Site, node: Node) -> Outcome:
    x, region, scales, sizes = given(node, 4)
    region = region or site.constant([], np.float32, "roi")
    return changed(node, [x, region, scales or site.constant([], np.float32, "scales"), sizes])


@crossing(DOWN, 18, "Resize")
def _on_every_axis(site: Site, node: Node) -> Outcome:
    x, region, scales, sizes = given(node, 4)
    if (listed := value(node, "axes")) is None or value(node, _COORDINATES) == "tf_crop_and_resize":
        return node
    rank = site.rank(x)
    axes = [axis % rank for axis in listed]
    places = [rank + axes.index(axis) if axis in axes else axis for axis in range(rank)]
    others = site.add("Shape", x) if sizes else site.constant([1] * rank, np.float32)
    full = site.add("Gather", site.add("Concat", others, sizes or scales, axis=0), places)
    return changed(node, [x, region, "", full] if sizes else [x, region, full], axes=None)


@crossing(UP, 16, "RoiAlign")
def _roi_align_up(site: Site, node: Node) -> Outcome:
    return changed(node, None, **{_COORDINATES: "output_half_pixel"})


@crossing(DOWN, 16, "RoiAlign")
def _roi_align_down(site: Site, node: Node) -> Outcome:
    # Shifting the boxes would not do: the old form also widens those smaller than a pixel.
    if value(node, _COORDINATES, "half_pixel") != "output_half_pixel":
        raise UnsupportedError("before opset 16, it cannot place pixels as 'half_pixel' does")
    return changed(node, None, **{_COORDINATES: None})


@crossing(UP, 20, "GridSample")
def _grid_sample_up(site: Site, node: Node) -> Outcome:
    return changed(node, mode=value(node, "mode", "bilinear").removeprefix("bi"))


@crossing(DOWN, 20, "GridSample")
def _grid_sample_down(site: Site, node: Node) -> Outcome:
    if site.rank(node.inputs[0]) != 4:
        raise UnsupportedError("before opset 20, it samples only images of two axes")
    mode = value(node, "mode", "linear")
    return changed(node, mode=mode if mode == "nearest" else f"bi{mode}")
