import numpy as np
import pytest
from PIL import Image

from opscope.engine import OpscopeError, Workspace
from tests.support.corpus import corpus_file
from tests.support.detectors import CORNERS, PLACES, SCORES, YOLOV5, places, write_detector

_TABLE = np.float32([[0, 1, 0.9, *CORNERS[0]], [0, 0, 0.6, *CORNERS[1]], [-1, 0, 1, *CORNERS[2]]])
_TRIPLE = {"scores": SCORES.max(1), "labels": SCORES.argmax(1)}
_FILLED = np.pad(np.delete(YOLOV5, 4, 2), ((0, 0), (0, 200), (0, 0)))


@pytest.fixture
def read(tmp_path):
    def call(outputs, **options):
        ws = Workspace.open(write_detector(tmp_path, **outputs))
        return ws.read(tmp_path / "picture.png", **options)

    return call


@pytest.mark.parametrize(
    ("outputs", "head"),
    [
        ({"found": _TABLE[None, None]}, ""),
        ({"boxes": CORNERS[None], "scores": SCORES[None]}, ""),
        ({"boxes": CORNERS * np.float32([64, 32] * 2), **_TRIPLE}, ""),
        ({"detection_boxes": CORNERS[:, [1, 0, 3, 2]], **_TRIPLE}, ""),
        ({"y": YOLOV5}, "yolov5,boxes=y"),
        ({"y": _FILLED.transpose(0, 2, 1)}, "YOLOv8, boxes=y"),
        ({"y": np.hstack([CORNERS, SCORES])}, "boxes=y,class_scores=4"),
    ],
    ids=["table", "pair", "pixels", "rows first", "yolov5", "yolov8", "columns"],
)
def test_each_head_gives_the_same_boxes(read, outputs, head):
    boxes = read(outputs, boxes=head).boxes
    assert places(boxes) == PLACES
    assert [(box.index, round(box.score, 2)) for box in boxes] == [(1, 0.9), (0, 0.6)]
    assert places(read(outputs, boxes=head, threshold=0.7).boxes) == PLACES[:1]


def test_no_boxes_are_guessed(read):
    seen = read({"y": YOLOV5})
    assert seen.boxes is None
    with pytest.raises(OpscopeError, match="no boxes are evident"):
        seen.draw()
    offsets = np.float32([[[1, -2, -3, 0.5], [2, 1, -1, -1], [0, 3, -2, 1]]])
    assert read({"boxes": offsets, "scores": SCORES[None]}).boxes is None


def test_boxes_follow_the_resizing(tmp_path):
    ws = Workspace.open(write_detector(tmp_path, boxes=CORNERS[None], scores=SCORES[None]))
    Image.new("RGB", (200, 200)).save(square := tmp_path / "square.png")
    found = {how: ws.read({"image": square}, resize=how).boxes[:1] for how in ("crop", "pad")}
    assert places(found["crop"]) == [(20, 70, 80, 130)]
    assert places(found["pad"]) == [(0, 40, 60, 160)]


def test_rows_with_a_nan_are_counted(read):
    broken = YOLOV5.copy()
    broken[0, 1, 0] = np.nan
    seen = read({"y": broken}, boxes="yolov5,boxes=y")
    assert places(seen.boxes) == PLACES[:1] and "hold NaN or Inf" in repr(seen)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"boxes": "yolo"}, "not one of yolov5"),
        ({"boxes": "boxes=z,score_column=4"}, "'z' is not one of the outputs"),
        ({"boxes": "boxes=y,score_column=9"}, "has no column 9"),
        ({"boxes": "boxes=y,score_column=four"}, "takes a number"),
        ({"boxes": "boxes=y"}, "choose the column of the score"),
        ({"mean": "grey"}, "mean takes a number"),
        ({"threshold": 50}, "from 0 to 1"),
        ({"normalize": "0..1"}, "not one of resize, channels, normalise"),
    ],
)
def test_a_wrong_description_is_named(read, options, message):
    with pytest.raises(OpscopeError, match=message):
        read({"y": YOLOV5}, **options)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("onnx/ultraface_rfb320.onnx", {}),
        ("ir/face-detection-retail-0004_v10_fp16.xml", {"normalise": "0..255", "channels": "bgr"}),
        ("tflite/blazeface_fp16.tflite", {"boxes": "mediapipe"}),
    ],
)
def test_real_detectors_find_the_face(model, options):
    ws = Workspace.open(corpus_file(model))
    (box,) = ws.read({ws.inputs[0]: corpus_file("images/astronaut.png")}, **options).boxes
    np.testing.assert_allclose(box[:4], (178, 66, 272, 175), atol=20)


def test_a_tflite_detector_has_its_own_labels():
    ws = Workspace.open(corpus_file("tflite/ssd_mobilenet_uint8.tflite"))
    for picture, label in (("astronaut.png", "person"), ("coffee.png", "cup")):
        assert ws.read({ws.inputs[0]: corpus_file(f"images/{picture}")}).boxes[0].label == label
