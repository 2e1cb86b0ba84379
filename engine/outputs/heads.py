"""Which tensors and columns of a detector hold its boxes, and what those numbers mean."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from opscope.engine.errors import OpscopeError
from opscope.engine.graph.stored import Array
from opscope.engine.ops.core.values import real_numbers
from opscope.engine.ops.integer.coded import Coded
from opscope.engine.ops.vision.box_decoding import DecodeDetections
from opscope.engine.outputs.ranking import are_probabilities

if TYPE_CHECKING:
    from opscope.engine.dialects.registry import Binder
    from opscope.engine.graph.graph import Graph

NONE = -1
CONVENTIONS = {
    "xyxy": "Left, top, right, bottom",
    "yxyx": "Top, left, bottom, right",
    "xywh": "Left, top, width, height",
    "cxcywh": "Centre x, centre y, width, height",
    "fastestdet": "Offsets from a grid, as FastestDet",
    "yolox": "Offsets from three grids, as YOLOX",
    "mediapipe": "Offsets from anchors, as MediaPipe",
}
CHOICES = {
    "convention": CONVENTIONS,
    "units": {"auto": "Judge by the values", "fractions": "From 0 to 1", "pixels": "Pixels"},
    "activation": {"none": "As they are", "sigmoid": "Sigmoid", "softmax": "Softmax"},
    "background": {"none": "None", "first": "The first class", "last": "The last class"},
}
FAMILIES: dict[str, dict[str, Any]] = {
    "yolov5": {"convention": "cxcywh", "score_column": 4, "class_scores": 5},
    "yolov8": {"convention": "cxcywh", "class_scores": 4},
    "yolov10": {"score_column": 4, "class_column": 5, "overlap": 1.0},
    "yolox": {"convention": "yolox", "score_column": 4, "class_scores": 5},
    "fastestdet": {
        "convention": "fastestdet", "box_column": 1, "score_column": 0, "class_scores": 5,
    },
    "mediapipe": {
        "convention": "mediapipe", "class_scores": 0, "activation": "sigmoid", "overlap": 0.3,
    },
}  # fmt: skip


@dataclass(frozen=True)
class BoxHead:
    """Each tensor is a table with a row for each box, whose columns lie along `axis`.

    `boxes` has four coordinates from `box_column` on. `scores` has the box's own score in
    `score_column`, and one for each class from `class_scores` on; the two are multiplied. `classes`
    has a class's number in `class_column`. A column of -1 is absent, and a tensor with no name is
    `boxes`. Of two boxes of a class that overlap by more than `overlap`, the weaker is dropped.
    """

    boxes: str
    scores: str = ""
    classes: str = ""
    axis: int = -1
    box_column: int = 0
    score_column: int = NONE
    class_scores: int = NONE
    class_column: int = NONE
    item_column: int = NONE  # of the batch, in `boxes`; a negative item ends the rows
    convention: str = "xyxy"
    units: str = "auto"
    activation: str = "none"
    background: str = "none"
    overlap: float = 0.45

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise OpscopeError(f"the {name} '{value}' is not one of {', '.join(choices)}")
        if not 0 <= self.overlap <= 1:
            raise OpscopeError(f"the overlap is from 0 to 1, not {self.overlap}")

    @property
    def tensors(self) -> set[str]:
        return {self.boxes, self.scores, self.classes} - {""}

    def changed(self, changes: Mapping[str, Any]) -> BoxHead:
        """The values may be text, as typed or stored."""
        kinds, typed = {f.name: type(getattr(self, f.name)) for f in fields(self)}, {}
        for name, value in changes.items():
            if name not in kinds:
                raise OpscopeError(f"'{name}' is not one of {', '.join(kinds)}")
            try:
                typed[name] = kinds[name](value)
            except (ValueError, TypeError):
                raise OpscopeError(f"{name} takes a number, not '{value}'") from None
        return replace(self, **typed)


def parse_head(text: str, tensors: Mapping[str, Array], evident: BoxHead | None) -> BoxHead:
    """A family, FIELD=VALUE pairs, or a family and then pairs, with commas between."""
    parts = [part.strip() for part in text.split(",") if part.strip()]
    family = parts.pop(0).lower() if parts and "=" not in parts[0] else ""
    if family and family not in FAMILIES:
        raise OpscopeError(f"the detector '{family}' is not one of {', '.join(FAMILIES)}")
    changes = {name.strip(): x.strip() for name, _, x in (part.partition("=") for part in parts)}
    if evident is None or family or "boxes" in changes:
        evident = head_like(family, tensors, changes.get("boxes", ""))
    return evident.changed(changes)


def head_like(family: str, tensors: Mapping[str, Array], name: str = "") -> BoxHead:
    """That family's columns, in the named tensor or else the largest."""
    name = name or max(tensors, key=lambda name: tensors[name].size, default="")
    shape = tensors[name].shape if name in tensors else ()
    is_grid = len(shape) == 4 and shape[1] > 1 and not shape[1] == shape[2] != shape[3]
    is_turned = len(shape) == 3 and shape[1] > 4 and shape[2] > max(shape[1], 100)
    head = BoxHead(name, axis=1 if is_grid or is_turned else -1, **FAMILIES.get(family, {}))
    if family == "mediapipe":
        others = (n for n, x in tensors.items() if n != name and x.shape[:2] == shape[:2])
        head = replace(head, scores=next(others, ""))
    return head


def evident_head(graph: Graph, binder: Binder, outputs: Mapping[str, Array]) -> BoxHead | None:
    """None unless the outputs can hardly mean anything else."""
    for name, array in outputs.items():
        node = graph.producer(name)
        binding = binder.try_bind(node) if node else None
        op = binding and (binding.op.real if isinstance(binding.op, Coded) else binding.op)
        if node and isinstance(op, DecodeDetections) and outputs.keys() >= set(node.outputs[:3]):
            boxes, classes, scores = node.outputs[:3]
            return BoxHead(
                boxes, scores, classes, score_column=0, class_column=0, convention="yxyx",
                units="fractions", overlap=1.0,
            )  # fmt: skip
        if _is_detection_table(array):
            return BoxHead(
                name, item_column=0, class_column=1, score_column=2, box_column=3, overlap=1.0
            )
    pairs = (_pair(name, outputs) for name, x in outputs.items() if x.shape[-1:] == (4,))
    return next(filter(None, pairs), None)


def _is_detection_table(array: Array) -> bool:
    """DetectionOutput's rows, which other nodes may have converted or handed on."""
    if array.ndim != 4 or array.shape[:2] != (1, 1) or array.shape[3] != 7:
        return False
    rows = real_numbers(array)[0, 0]
    rows = rows[np.logical_and.accumulate(rows[:, 0] >= 0)]
    return _are_whole(rows[:, :2]) and are_probabilities(np.nan_to_num(rows[:, 2]))


def _are_whole(numbers: Array) -> bool:
    return bool((numbers == np.round(numbers)).all())


def _pair(name: str, outputs: Mapping[str, Array]) -> BoxHead | None:
    """Boxes in one output and their scores in another, with perhaps their classes in a third."""
    rows, boxes = outputs[name].shape[:-1], real_numbers(outputs[name]).reshape(-1, 4)
    alike = {n: x for n, x in outputs.items() if n != name and rows in (x.shape, x.shape[:-1])}
    if not 0 < len(rows) < 4 or not alike or rows[-1] == 1 and "box" not in name.lower():
        return None
    if math.prod(rows[1:-1]) > 1:
        return None
    single = {n: x for n, x in alike.items() if x.size == len(boxes)}
    numbers = [n for n, x in single.items() if x.dtype.kind in "iu"] or [
        n for n, x in single.items() if re.search("class|label", n, re.I) and _are_whole(x)
    ]
    rest = sorted(alike.keys() - numbers, key=lambda n: (not re.search("score|conf", n, re.I), n))
    if not rest:
        return None
    scores = real_numbers(alike[rest[0]])
    head, is_probable = BoxHead(name, rest[0]), are_probabilities(np.nan_to_num(scores))
    if not len(boxes) or (boxes[:, 2:] >= boxes[:, :2]).all(1).mean() > 0.98:
        # TensorFlow's object detection library has the rows first.
        head = replace(head, convention="yxyx" if "detection_boxes" in name else "xyxy")
    elif are_probabilities(boxes):
        head = replace(head, convention="cxcywh")
    else:
        return None  # offsets from anchors, which the outputs do not give
    if rest[0] in single:
        head = replace(head, score_column=0, activation="none" if is_probable else "sigmoid")
        return replace(head, classes=numbers[0], class_column=0) if numbers else head
    table = scores.reshape(len(boxes), scores.shape[-1])
    winners = table.argmax(1) if table.size else np.zeros(1)
    ends = {"first": 0, "last": table.shape[1] - 1}
    background = next((end for end, at in ends.items() if (winners == at).mean() > 0.5), "none")
    if is_probable:
        has_one = np.allclose(table.sum(1), 1, atol=0.02)
        return replace(head, class_scores=0, background=background if has_one else "none")
    if background == "none" or np.median(table.max(1)) < 0:
        return replace(head, class_scores=0, activation="sigmoid")
    return replace(head, class_scores=0, activation="softmax", background=background)
