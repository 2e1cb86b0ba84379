"""The nodes that Simplify leaves, beside the fewer of onnxslim's and onnxsim's.

The peers come with the `peers` extra. Subgraphs count, and Constant nodes do not.
"""

from __future__ import annotations

import importlib.util
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import onnx
from benchmarks.timing import Figure, Skipped, model_path

from opscope.engine import Workspace

_MODELS = (
    "bidi_lstm", "mnist_cntk", "mobilenetv2_keras_tf2onnx", "ocr_cls", "ocr_det", "silero_vad",
    "ultraface_rfb320", "minilm",
)  # fmt: skip
_PEERS = ("onnxslim", "onnxsim")


def count(graph: onnx.GraphProto) -> int:
    inner = (a.g for node in graph.node for a in node.attribute if a.HasField("g"))
    return sum(node.op_type != "Constant" for node in graph.node) + sum(map(count, inner))


def nodes_in(path: Path) -> int:
    return count(onnx.load(path, load_external_data=False).graph)


def peer_counts(path: Path, out: Path) -> dict[str, int]:
    """Of those that finish. Each runs at its defaults, in a process of its own."""
    found = {}
    for peer in _PEERS:
        command = [sys.executable, "-m", peer, str(path), str(out)]
        if subprocess.run(command, capture_output=True, check=False).returncode == 0:
            found[peer] = nodes_in(out)
    return found


def measure() -> Iterator[Figure]:
    if missing := [peer for peer in _PEERS if importlib.util.find_spec(peer) is None]:
        raise Skipped(f"{' and '.join(missing)} must be installed: pip install -e '.[peers]'")
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        for name in _MODELS:
            path, ours = model_path(name), Path(folder, f"{name}.onnx")
            ws = Workspace.open(path)
            start = time.perf_counter()
            ws.simplify()
            seconds = time.perf_counter() - start
            ws.save(ours)
            peers = peer_counts(path, Path(folder, "peer.onnx"))
            ratios.append(nodes_in(ours) / min(peers.values()))
            theirs = ", ".join(f"{peer} {nodes}" for peer, nodes in peers.items())
            detail = f"{nodes_in(path)} to {nodes_in(ours)} in {seconds:.2f} s; {theirs}"
            yield Figure(name, ratios[-1], "x the better peer", detail=detail)
    yield Figure("geometric mean", statistics.geometric_mean(ratios), "x the better peer", 1.0)
