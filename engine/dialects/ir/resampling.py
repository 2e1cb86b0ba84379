"""Operators that resize images or sample regions of them."""

from __future__ import annotations

from opscope.engine.dialects.base import Binding
from opscope.engine.dialects.ir.table import (
    both,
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
)
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.core.formula import ints
from opscope.engine.ops.vision.interpolation import Interpolate, ResizeImages, Zoom
from opscope.engine.ops.vision.region_pooling import (
    AlignedRegions,
    CropAndResize,
    ListedRegions,
    PositionSensitivePool,
    PyramidRegions,
)
from opscope.engine.ops.vision.regions import MaxRoiPool, RoiAlign
from opscope.engine.ops.vision.resize import Resize
from opscope.engine.ops.vision.sampling import GridSample

_PADS = {"pads_begin": integers((0,)), "pads_end": integers((0,)), "antialias": flag()}
_INTERPOLATE = {
    "mode": choice(
        "nearest", "linear", "linear_onnx", "cubic", "bilinear_pillow", "bicubic_pillow"
    ),
    "shape_calculation_mode": choice("sizes", "scales"),
    "coordinate_transformation_mode": choice(
        "half_pixel", "pytorch_half_pixel", "asymmetric", "tf_half_pixel_for_nn", "align_corners"
    ),
    "nearest_mode": choice("round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "simple"),
    "cube_coeff": number(-0.75),
    **_PADS,
}
_TARGET = {"height": integer(0), "width": integer(0), "factor": number(0.0)}
_NEAREST, _LINEAR = "caffe.ResampleParameter.NEAREST", "caffe.ResampleParameter.LINEAR"


@modern(
    "Interpolate",
    "data sizes",
    axes=integers(REQUIRED),
    mode=choice("nearest", "linear", "cubic"),
    align_corners=flag(True),
    **_PADS,
)
def first_interpolate(layer: Layer) -> Binding:
    """Resizes the given axes."""
    mode, axes = layer["mode"], layer["axes"]
    coordinates = "align_corners" if layer["align_corners"] else "asymmetric"
    op = Interpolate(Resize(mode, coordinates, "simple"), layer["pads_begin"], layer["pads_end"])
    return Binding(op, [layer.input(0), "", layer.input(1), ints(axes)])


@modern("Interpolate", "data sizes scales axes?", since=4, **_INTERPOLATE)
@modern("Interpolate", "data scales_or_sizes axes?", since=11, **_INTERPOLATE)
def interpolate(layer: Layer) -> Binding:
    """Resizes the given axes, to sizes or by scales."""
    mode, by_scales = layer["mode"], layer["shape_calculation_mode"] == "scales"
    is_pillow = mode.endswith("pillow")
    resize = Resize(
        "cubic" if "cubic" in mode else "linear" if "linear" in mode else mode,
        "half_pixel" if is_pillow else layer["coordinate_transformation_mode"],
        layer["nearest_mode"],
        -0.5 if is_pillow else layer["cube_coeff"],
        exclude_outside=is_pillow or (mode == "linear" and layer["antialias"]),
        antialias=is_pillow or (mode == "linear" and layer["antialias"]),
        slack=1e-6,
        rescales="always" if is_pillow else "unchanged",
    )
    has_both = layer.version < 11
    given, axes = layer.input(1 + (has_both and by_scales)), layer.input(2 + has_both)
    operands = [layer.input(0), *((given, "") if by_scales else ("", given)), axes]
    return Binding(Interpolate(resize, layer["pads_begin"], layer["pads_end"]), operands)


@legacy(
    "Interp",
    "data like?",
    **_TARGET,
    zoom_factor=number(0.0),
    shrink_factor=number(0.0),
    align_corners=flag(True),
    pad_beg=integer(0, "Negative, to crop."),
    pad_end=integer(0, "Negative, to crop."),
)
def interp(layer: Layer) -> Op:
    """Resizes bilinearly, to a height and width or by a factor."""
    resize = Resize("linear", "align_corners" if layer["align_corners"] else "asymmetric")
    zoom = Zoom.of(layer["factor"], layer["zoom_factor"], layer["shrink_factor"])
    return ResizeImages(
        resize, (layer["height"], layer["width"]), zoom, layer["pad_beg"], layer["pad_end"]
    )


@legacy("Resample", "data like?", type=choice(_NEAREST, _LINEAR), **_TARGET, antialias=flag())
def resample(layer: Layer) -> Op:
    """Resizes by the nearest pixel or linearly, by a factor or to a height and width."""
    if layer["type"] == _NEAREST:
        resize = Resize("nearest", rounding="round_prefer_ceil")
    else:
        resize = Resize("linear", exclude_outside=layer["antialias"], antialias=layer["antialias"])
    return ResizeImages(resize, (layer["height"], layer["width"]), Zoom.of(layer["factor"], 0, 0))


@modern(
    "GridSample",
    "data grid",
    since=9,
    align_corners=flag(),
    mode=choice("bilinear", "bicubic", "nearest"),
    padding_mode=choice("zeros", "border", "reflection"),
)
def grid_sample(layer: Layer) -> Op:
    """Samples images at coordinates from -1 to 1."""
    return GridSample(
        layer["mode"].removeprefix("bi"), layer["padding_mode"], layer["align_corners"]
    )


_BINS = {"pooled_h": integer(REQUIRED), "pooled_w": integer(REQUIRED), "spatial_scale": number(1.0)}


@both("ROIPooling", "data regions", since=2, **_BINS, method=choice("max", "bilinear"))
def roi_pooling(layer: Layer) -> Op:
    """Pools each region to a fixed size. For bilinear, corners run from 0 to 1."""
    bins, is_max = (layer["pooled_h"], layer["pooled_w"]), layer["method"] == "max"
    return ListedRegions(
        MaxRoiPool(bins, layer["spatial_scale"]) if is_max else CropAndResize(bins)
    )


@both(
    "PSROIPooling",
    "data regions",
    output_dim=integer(REQUIRED),
    group_size=integer(1),
    spatial_scale=number(1.0),
    mode=choice("average", "bilinear"),
    spatial_bins_x=integer(1),
    spatial_bins_y=integer(1),
)
def position_sensitive_pooling(layer: Layer) -> Op:
    """Pools each part of a region in channels of its own."""
    size, scale = layer["group_size"], layer["spatial_scale"]
    if layer["mode"] == "average":
        return ListedRegions(PositionSensitivePool(layer["output_dim"], size, scale))
    parts = layer["spatial_bins_y"], layer["spatial_bins_x"]
    return ListedRegions(CropAndResize((size, size), parts, scale))


@modern(
    "ROIAlign",
    "data regions batch_indices",
    since=9,
    **_BINS,
    sampling_ratio=integer(0),
    mode=choice("avg", "max"),
    aligned_mode=choice("asymmetric", "half_pixel_for_nn", "half_pixel"),
)
def roi_align(layer: Layer) -> Op:
    """Pools bilinear samples of each region to a fixed size."""
    bins, mode = (layer["pooled_h"], layer["pooled_w"]), layer["aligned_mode"]
    scale, samples = layer["spatial_scale"], layer["sampling_ratio"]
    align = RoiAlign(bins, scale, samples, half_pixel=mode != "asymmetric", largest=False)
    return AlignedRegions(align, 0.5 * (mode == "half_pixel"), layer["mode"] == "max")


@both(
    "ExperimentalDetectronROIFeatureExtractor",
    "regions features*",
    "features regions?",
    since=6,
    output_size=integer(REQUIRED),
    sampling_ratio=integer(0),
    pyramid_scales=integers(REQUIRED),
    aligned=flag(),
)
def pyramid_regions(layer: Layer) -> Op:
    """Pools each region from the level of a feature pyramid that suits its size."""
    size, samples = layer["output_size"], layer["sampling_ratio"]
    align = RoiAlign((size, size), 1, samples, half_pixel=layer["aligned"], largest=False)
    return PyramidRegions(align, layer["pyramid_scales"])
