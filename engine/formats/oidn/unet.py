"""Builds the denoiser that a set of weights belongs to: their file holds no graph."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from opscope.engine.errors import UnsupportedError
from opscope.engine.graph.dims import symbol
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.graph import Graph, by_id
from opscope.engine.graph.node import Node, OpKey
from opscope.engine.graph.tensor import Tensor

# By a tensor that tells them apart. P pools; U upsamples, then joins the skip of that size.
_DECODER = "U d4a d4b U d3a d3b U d2a d2b U d1a d1b"
_NETWORKS = {
    "conv1/W": "c1 c1b P c2 P c3 P c4 P c5 P U c6 c6b U c7 c7b U c8 c8b U c9 c9b U c10 c10b c11",
    "dec_conv5a.weight": f"e0 e1 P e2 P e3 P e4 P e5 P U d5a d5b {_DECODER} d0",
    "enc_conv0.weight": f"e0 e1 P e2 P e3 P e4 P e5a e5b {_DECODER} d0",
    "enc_conv1b.weight": f"e1a e1b P e2a e2b P e3a e3b P e4a e4b P e5a e5b {_DECODER} d1c",
}
_PREFIXES = {"c": "conv", "e": "enc_conv", "d": "dec_conv"}
_INPUTS = ("color", "albedo", "normal")
_CURVES = {"ldr": "ldr", "alb": "ldr", "hdr": "hdr", "nrm": "nrm", "dir": "nrm"}
_OVERRIDE = "to change it, set 'curve' on the node 'input_curve'"


def guess_curve(file_name: str, is_2019: bool) -> tuple[str, tuple[str, ...]]:
    """The curve that the name implies, and a warning if that is in doubt."""
    words = re.findall("[a-z]+", file_name.lower())
    named = [_CURVES[word] for word in words if word in _CURVES]
    curve = named[0] if named else "ldr"
    if curve == "ldr" and is_2019:
        curve = "gamma"
    elif curve == "hdr" and (is_2019 or "rtlightmap" in words):
        curve = "log"
    if named and not (is_2019 and curve == "log"):
        return curve, ()
    return curve, (
        f"the file's name does not tell its curve, so it opens as '{curve}'; {_OVERRIDE}",
    )


def build_unet(tensors: Mapping[str, Tensor], curve: str, name: str) -> Graph:
    telltale = next((key for key in _NETWORKS if key in tensors), None)
    if telltale is None:
        raise UnsupportedError("its tensors are not those of a known Open Image Denoise network")
    steps, is_2019 = _NETWORKS[telltale].split(), telltale.endswith("/W")
    nodes: list[Node] = []

    def add(op_type: str, label: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(
            Node(OpKey("oidn", "", op_type, 1), label, label, inputs, (label,), attributes)
        )
        return label

    def weights(step: str) -> list[str]:
        stem = _PREFIXES[step[0]] + step[1:]
        names = [stem + end for end in (("/W", "/b") if is_2019 else (".weight", ".bias"))]
        for missing in (name for name in names if name not in tensors):
            raise UnsupportedError(f"it lacks the tensor '{missing}'")
        return [stem, *names]

    first = tensors[weights(steps[0])[1]].shape
    if len(first) != 4 or first[1] not in (3, 6, 9):
        raise UnsupportedError("its first convolution does not take 3, 6 or 9 channels")
    inputs = _INPUTS[: first[1] // 3]
    exposure = add("Autoexposure", "exposure", "color", curve=curve)
    features = [add("InputCurve", "input_curve", "color", exposure, curve=curve)]
    if "albedo" in inputs:
        features.append(add("Albedo", "input_albedo", "albedo"))
    if "normal" in inputs:
        features.append(add("Normal", "input_normal", "normal", normalize=str(is_2019).lower()))
    x = add("Concat", "features", *features) if len(features) > 1 else features[0]
    x = add("Pad", "input", x, multiple=2 ** steps.count("P"))
    skips = [x]
    for index, step in enumerate(steps):
        if step == "P":
            skips.append(x := add("Pool", f"pool{len(skips)}", x))
        elif step == "U":
            level = steps[index:].count("U")
            x = add(
                "Concat", f"concat{level}", add("Upsample", f"upsample{level}", x), skips[level - 1]
            )
        else:
            stem, *operands = weights(step)
            x = add("Conv", stem, x, *operands)
            x = add("ReLU", f"{stem}_relu", x) if index < len(steps) - 1 else x
    add("OutputCurve", "output", add("Crop", "cropped", x, "color"), exposure, curve=curve)
    image = Fact.of("float32", (1, 3, symbol("height"), symbol("width"))).layout
    return Graph(by_id(nodes), dict.fromkeys(inputs, image), ("output",), dict(tensors), name=name)
