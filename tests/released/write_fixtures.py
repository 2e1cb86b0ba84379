"""Writes what a user of a release has stored, into the folder that is given.

Run it with that release installed, not with the current source: it uses the release's own
private modules, here those of `bd34ef4`. Paths in the records begin with `/models`.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from PIL import Image
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest

from opscope.app.editing.journal import Journal
from opscope.app.main import make_window
from opscope.app.running.report import Source
from opscope.app.settings import settings
from opscope.engine import Workspace
from opscope.engine.editing.base import Edit
from opscope.engine.runtime.image_options import ImageOptions

UNTIDY = """
<ir_version: 9, opset_import: ["" : 18, "opscope" : 1, "local" : 1]>
untidy (float[1,3,8,8] image, bool flag, float[2] spare) => (float[1,4] scores, float[2] picked)
<float[1,4,8,8] features>
{
    ["/body/relu"] active = Relu(features)
    ["/body/conv"] features = Conv<pads = [1, 1, 1, 1]>(scaled, weight)
    [scale] scaled = opscope.Power<scale = 2.0, shift = -1.0>(image)
    [recall] recalled = opscope.MutableData<shape = [1, 4, 1, 1], buffer = "memory">()
    ["/head/pool"] pooled = GlobalAveragePool(active)
    [twin] shifted = Add(pooled, recalled)
    [twin] squashed = local.Squash(shifted)
    [flatten] flat = Reshape(squashed, one_row)
    ["/head/dense"] logits = MatMul(flat, dense)
    scores = Softmax(logits)
    [choose] picked = If(flag) <
        then_branch = yes () => (float[2] a) { [negate] a = Neg(pair) },
        else_branch = no () => (float[2] b) { [absolute] b = Abs(pair) }>
}
<domain: "local", opset_import: ["" : 18]>
Squash (x) => (y) { [inner] y = Tanh(x) }
"""


def write_model(path):
    model, random = onnx.parser.parse_model(UNTIDY), np.random.default_rng(0)
    constants = {
        "weight": random.normal(size=(4, 3, 3, 3)).astype(np.float32),
        "dense": random.normal(size=(4, 4)).astype(np.float32),
        "one_row": np.int64([1, -1]),
        "pair": np.float32([1, -2]),
    }
    model.graph.initializer.extend(numpy_helper.from_array(x, n) for n, x in constants.items())
    model.graph.value_info[0].type.tensor_type.shape.dim[1].dim_value = 5
    onnx.save(model, path)


def repair(ws, opening):
    ws.repair(next(p for p in ws.problems if p.repair and p.repair.title.startswith(opening)))


def make_every_edit(ws):
    for opening in ("Sort the nodes", "Give each node a name", "Update the stored shapes"):
        repair(ws, opening)
    ws.set_input_shape("image", (2, 3, 8, 8))
    repair(ws, "Let the batch through")
    ws.set_attribute("/body/conv", "strides", [2, 2])
    ws.set_attribute("Softmax#9", "axis", 1)
    ws.set_tensor("weight", np.linspace(-1, 1, 108, dtype=np.float32).reshape(4, 3, 3, 3))
    ws.set_element("dense", (1, 2), 0.25)
    ws.attach_memory("recall", np.float32([1, 2, 3, 4]).reshape(1, 4, 1, 1))
    ws.add_input("extra", ("n", 4), "float16")
    ws.set_input_type("extra", "float32")
    ws.remove_input("spare")
    ws.add_node("Mul", ["extra"], name="gained")
    ws.add_constant("gain", np.float64([1, 2]), "gained", 1)
    ws.cast_tensor("gain", "float32")
    ws.reshape_tensor("gain", (1, 4))
    ws.fill_tensor("gain", "xavier")
    ws.duplicate_nodes("gained")
    ws.unshare_tensor("gain", "gained", "own_gain")
    ws.rename_node("gained", "times")
    ws.rename_tensor("gained", "product")
    ws.add_output("product")
    ws.insert_node("LeakyRelu", "logits", "Softmax#9", 0, {"alpha": 0.5}, "leak")
    ws.change_type("negate", "Exp")
    ws.insert_node("Sigmoid", "pair", "absolute", name="inside", graph="choose/else_branch")
    ws.bypass_nodes("/body/relu")
    ws.paste(ws.copy(["/head/dense", "leak"]))
    ws.add_node("Split", ["extra"], {"axis": 1, "num_outputs": 2}, "halves")
    ws.set_output_count("halves", 2)
    ws.add_node("Add", ["halves", "halves"], name="sum")
    ws.disconnect("sum", 1)
    ws.connect("halves.1", "sum", 1)
    ws.add_output("flat")
    ws.replace_output("flat", "sum")
    ws.add_node("Neg", ["extra"], name="doomed")
    ws.add_output("doomed")
    ws.remove_output("doomed")
    ws.delete_nodes("doomed")
    ws.node("sum").set_inputs(["halves.1", "halves"])
    ws.add_constant("loose", np.float32([1]))
    ws.node("loose").remove_if_dangling()
    ws.node("scale").set_output_padding([0, 0, 1, 1], [0, 0, 1, 1], 0.5)
    ws.node("scale").add_memory_dependencies(["/head/pool"])
    ws.make_input("halves.1")
    ws.remove_unused()
    ws.extract(outputs=["scores", "picked", "product", "sum"])


def write_edits(work):
    ws = Workspace.open(work / "model.onnx")
    make_every_edit(ws)
    assert {type(edit) for edit in ws._session.snapshot.edits} == set(Edit.__subclasses__())
    Journal(work / "recovery").write(ws._session)
    ws.export_script(work / "script.py")
    ws.save(work / "edited.onnx")


def write_state(work):
    os.environ["OPSCOPE_STATE"] = str(work / "state")
    window = make_window()
    window.open_file(work / "model.onnx")
    QTest.qWait(4000)
    window.runner.set_breakpoints(
        nodes=frozenset(["flatten"]), types=frozenset(["Conv"]), ignored=frozenset(["scale"]),
        nonfinite=True, zeros=True, magnitude=100.0,
    )  # fmt: skip
    Image.new("RGB", (12, 10), (200, 100, 50)).save(work / "picture.png")
    options = ImageOptions("crop", "bgr", "imagenet", 64)
    window.runner.set_source("image", Source(work / "picture.png", options))
    parts = window.document.remembered
    parts["pinned"].restore(["features"])
    parts["cards"].restore({"top_down": {}, "left_right": {"flatten": [30, 40]}})
    parts["view"].restore(
        parts["view"].save() | {"horizontal": True, "fold_shapes": True, "flipped": [["head"]]}
    )
    QTest.qWait(1000)
    window.commands.actions["view.zoom_in"].trigger()
    window.runner.set_budget(123_000_000)
    window.runner.set_thumbnails(False)
    window.commands.actions["view.minimap"].trigger()
    settings().setValue("theme", "dark")
    window.addDockWidget(Qt.DockWidgetArea.LeftDockWidgetArea, window.docks["Steps"])
    window.docks["History"].close()
    QTest.qWait(1000)
    window.close()
    settings().sync()
    shutil.move(work / "state" / "settings.ini", work)
    (record,) = work.glob("state/models/*/record.json")
    shutil.move(record, work / "state.json")
    shutil.rmtree(work / "state")


def main():
    work = Path(tempfile.mkdtemp())
    write_model(work / "model.onnx")
    write_edits(work)
    write_state(work)
    for name in ("settings.ini", "state.json", "recovery/record.json"):
        (work / name).write_text((work / name).read_text().replace(str(work), "/models"))
    (work / "script.py").rename(work / "script.py.txt")  # so that no formatter touches it
    shutil.copytree(work, sys.argv[1], dirs_exist_ok=True)


if __name__ == "__main__":
    main()
