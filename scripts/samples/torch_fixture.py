"""Export the small PyTorch model that the tests read modules and source lines from.

Usage: torch_fixture.py
Needs: pip install torch onnxscript
"""

import re
import sys
from pathlib import Path

import numpy as np
import onnx
import torch

ROOT = Path(__file__).resolve().parents[2]
FOLDER = ROOT / "tests" / "engine" / "provenance" / "exported"
sys.path.insert(0, str(FOLDER))


def export(module: torch.nn.Module, x: torch.Tensor, path: Path, dynamo: bool) -> None:
    """With no path of this machine in it. Only a verbose TorchScript export has stack traces."""
    options = {"dynamo": dynamo, "verbose": not dynamo, "external_data": False}
    torch.onnx.export(module, (x,), path, input_names=["x"], output_names=["y"], **options)
    folders = re.compile(rf"[^\s\"]*/site-packages/|{re.escape(str(FOLDER))}/")
    model = onnx.load(path)
    for node in model.graph.node:
        lines = [line for line in node.doc_string.splitlines() if Path(__file__).name not in line]
        if lines:
            node.doc_string = folders.sub("", "\n".join(lines[:6]))
        for entry in node.metadata_props:
            entry.value = folders.sub("", entry.value)
    onnx.save(model, path)


def main() -> None:
    from tiny_net import TinyNet, WrongGelu, example

    from opscope.engine.compare.torch_reference import module_outputs

    net, x = TinyNet.seeded(), example()
    export(net, x, FOLDER / "traced.onnx", dynamo=False)
    export(net, x, FOLDER / "good.onnx", dynamo=True)
    np.savez_compressed(FOLDER / "modules.npz", **module_outputs(net, {"x": x.numpy()}))
    net.layers[1].act = WrongGelu()
    export(net.eval(), x, FOLDER / "bad.onnx", dynamo=True)


if __name__ == "__main__":
    main()
