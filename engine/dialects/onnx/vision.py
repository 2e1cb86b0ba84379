"""Operators on images, grids and boxes."""

from __future__ import annotations

from opscope.engine.dialects.onnx.linear import window_settings
from opscope.engine.dialects.onnx.specs import setting
from opscope.engine.dialects.onnx.table import binds
from opscope.engine.graph.node import Node
from opscope.engine.ops.convolution.window import Window
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.vision import assembling, regions, sampling


@binds("GridSample")
def grid_sample(node: Node) -> Op:
    mode = setting(node, "mode").removeprefix("bi")  # as it was spelt before opset 20
    aligned = bool(setting(node, "align_corners"))
    return sampling.GridSample(mode, setting(node, "padding_mode"), aligned)


@binds("AffineGrid")
def affine_grid(node: Node) -> Op:
    return sampling.AffineGrid(bool(setting(node, "align_corners")))


@binds("DeformConv")
def deform_conv(node: Node) -> Op:
    groups = setting(node, "group"), setting(node, "offset_group")
    return sampling.DeformConv(Window(**window_settings(node)), *groups)


@binds("NonMaxSuppression")
def non_max_suppression(node: Node) -> Op:
    return regions.NonMaxSuppression(bool(setting(node, "center_point_box")))


@binds("RoiAlign")
def roi_align(node: Node) -> Op:
    return regions.RoiAlign(
        (setting(node, "output_height"), setting(node, "output_width")),
        setting(node, "spatial_scale"),
        setting(node, "sampling_ratio"),
        setting(node, "coordinate_transformation_mode") == "half_pixel",  # none before opset 16
        setting(node, "mode") == "max",
    )


@binds("MaxRoiPool")
def max_roi_pool(node: Node) -> Op:
    return regions.MaxRoiPool(setting(node, "pooled_shape"), setting(node, "spatial_scale"))


@binds("MaxUnpool")
def max_unpool(node: Node) -> Op:
    return assembling.MaxUnpool(Window(**window_settings(node)))


@binds("Col2Im")
def col2im(node: Node) -> Op:
    return assembling.Col2Im(Window(**window_settings(node)))


@binds("CenterCropPad")
def center_crop_pad(node: Node) -> Op:
    return assembling.CenterCropPad(setting(node, "axes"))


@binds("ImageDecoder")
def image_decoder(node: Node) -> Op:
    return assembling.ImageDecoder(setting(node, "pixel_format"))
