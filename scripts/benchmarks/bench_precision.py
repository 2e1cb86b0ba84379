"""`opscope precision` against ONNX Runtime's quantiser, on pictures that neither has seen."""

from __future__ import annotations

import json
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from benchmarks.timing import Figure, Skipped, model_path, onnxruntime_session, race
from PIL import Image, ImageOps

from opscope.engine import Workspace
from opscope.engine.feeds.picture_options import ImageOptions
from opscope.engine.feeds.series import open_runs
from opscope.engine.feeds.sources import FeedPlan, Source
from opscope.engine.session import Session

_RUN = "import sys; from opscope.app.cli import main; sys.exit(main())"
_PHOTOGRAPHS = ("astronaut.png", "chelsea.png", "coffee.png", "rocket.jpg")
_PICTURES = 16
_PROMPT = "The capital of France is"
Feeds = dict[str, Any]


class Subject(NamedTuple):
    title: str
    file: str
    normalise: str


_MOBILENET = Subject("mobilenetv2", "mobilenetv2_keras_tf2onnx", "-1..1")
_RESNET = Subject("resnet50", "resnet50", "imagenet")
_OCR = Subject("ocr_det", "ocr_det", "imagenet")
_INT8 = (
    _MOBILENET,
    Subject("fastestdet", "fastestdet", "0..1"),
    _RESNET,
    Subject("ultraface", "ultraface_rfb320", "-1..1"),
)


def _write_pictures(folder: Path, seed: int) -> None:
    """Crops and mirror images of the corpus's photographs."""
    if not os.environ.get("OPSCOPE_CORPUS"):
        raise Skipped("OPSCOPE_CORPUS does not name the model corpus")
    folder.mkdir()
    chance = np.random.default_rng(seed)
    for index in range(_PICTURES):
        path = Path(os.environ["OPSCOPE_CORPUS"], "images", _PHOTOGRAPHS[index % len(_PHOTOGRAPHS)])
        photograph = Image.open(path).convert("RGB")
        side = int(min(photograph.size) * chance.uniform(0.55, 1))
        left, top = (int(chance.integers(0, length - side + 1)) for length in photograph.size)
        crop = photograph.crop((left, top, left + side, top + side))
        (ImageOps.mirror(crop) if chance.random() < 0.5 else crop).save(folder / f"{index:03}.png")


def _feeds(subject: Subject, folder: Path) -> list[Feeds]:
    session = Session.open(model_path(subject.file))
    source = Source(folder, ImageOptions(normalise=subject.normalise))
    plan = FeedPlan(dict.fromkeys(session.model.graph.required_inputs, source))
    return [run.feeds for run in open_runs(session.model, plan, lambda _: {})]


def _command(model: Path, *arguments: object) -> dict[str, Any]:
    words = [sys.executable, "-c", _RUN, "precision", model, "--json", *map(str, arguments)]
    done = subprocess.run(words, stdout=subprocess.PIPE, check=False)
    return dict(json.loads(done.stdout))


def _error(got: Sequence[Sequence[Any]], expected: Sequence[Sequence[Any]]) -> float:
    """Both are by run, then by output."""
    sides = ([np.concatenate(x, None) for x in zip(*runs, strict=True)] for runs in (got, expected))
    pairs = zip(*sides, strict=True)
    return max(float(np.linalg.norm(np.float64(a) - b) / np.linalg.norm(b)) for a, b in pairs)


def _outputs(model: Path, runs: Sequence[Feeds]) -> list[list[Any]]:
    session = onnxruntime_session(model)
    return [session.run(None, feeds) for feeds in runs]


def _quantised_by_peer(model: Path, runs: Sequence[Feeds], scratch: Path) -> Iterator[Path]:
    import onnx
    from onnxruntime import quantization, set_default_logger_severity

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def __init__(self) -> None:
            self._left = iter(runs)

        def get_next(self) -> Feeds | None:
            return next(self._left, None)

    source, proto = scratch / "prepared.onnx", onnx.load(model)
    weights = {each.name for each in proto.graph.initializer}
    inputs = [each for each in proto.graph.input if each.name not in weights]
    del proto.graph.input[:]
    proto.graph.input.extend(inputs)
    proto.ir_version = max(proto.ir_version, 7)
    if proto.opset_import[0].version < 13:  # which a scale for each channel needs
        proto = onnx.version_converter.convert_version(proto, 13)
    onnx.save(proto, source)
    logging.disable(logging.WARNING)
    set_default_logger_severity(3)
    quantization.quant_pre_process(source, source, skip_symbolic_shape=True)
    seven_bits = {"activation_type": quantization.QuantType.QUInt8, "reduce_range": True}
    for settings in ({}, {"per_channel": True}, {"per_channel": True, **seven_bits}):
        quantization.quantize_static(source, scratch / "peer.onnx", Reader(), **settings)
        yield scratch / "peer.onnx"


def _int8(subject: Subject, scratch: Path) -> Iterator[Figure]:
    model, saved = model_path(subject.file), scratch / f"{subject.title}.onnx"
    feeding = "--input", scratch / "seen", "--normalise", subject.normalise
    found = _command(model, "--to", "int8", "--min-share", 0.7, "--save", saved, *feeding)
    seen, unseen = (_feeds(subject, scratch / name) for name in ("seen", "unseen"))
    expected = _outputs(model, unseen)
    error = _error(_outputs(saved, unseen), expected)
    peers = [
        _error(_outputs(x, unseen), expected) for x in _quantised_by_peer(model, seen, scratch)
    ]
    detail = f"{error:.4f} against {', '.join(f'{x:.4f}' for x in peers)}"
    name = f"{subject.title} in int8"
    yield Figure(f"{name}: error", error / min(peers), "x quantize_static", 0.7, None, detail)
    yield Figure(f"{name}: share", found["share"], "of the work", at_least=0.7)
    if subject is _RESNET:
        narrow, wide = onnxruntime_session(saved), onnxruntime_session(model)
        times = race(
            {
                "int8": lambda _: narrow.run(None, unseen[0]),
                "float": lambda _: wide.run(None, unseen[0]),
            },
            clock=time.process_time,
        )
        detail = f"{1e3 * times['int8']:.1f} ms against {1e3 * times['float']:.1f}"
        ratio = times["int8"] / times["float"]
        yield Figure(f"{name}: time in ONNX Runtime", ratio, "x float", 1, None, detail)


def _ocr(scratch: Path) -> Iterator[Figure]:
    """On the corpus's page, and on the photographs, which have next to no text."""
    model, saved = model_path(_OCR.file), scratch / "ocr_det.onnx"
    page = model.with_suffix(".inputs.npz")
    pictures = "--input", scratch / "seen", "--normalise", _OCR.normalise
    for title, feeding, runs in (
        ("a page", ("--inputs", page), [dict(np.load(page))]),
        ("pictures", pictures, _feeds(_OCR, scratch / "unseen")),
    ):
        found = _command(model, "--to", "float16", "--max-error", 0.02, "--save", saved, *feeding)
        name, narrow = f"ocr_det in float16, {title}", Workspace.open(saved)
        expected = _outputs(model, runs)
        ours = _error([list(narrow.run(feeds).values()) for feeds in runs], expected)
        there = _error(_outputs(saved, runs), expected)
        yield Figure(f"{name}: share", found["share"], "of the work", at_least=0.8)
        yield Figure(f"{name}: error in Opscope", ours, "", 0.02)
        yield Figure(f"{name}: error in ONNX Runtime", there, "", 0.02)


def _language() -> Iterator[Figure]:
    found = _command(model_path("smollm/model"), "--to", "float16", "--text", _PROMPT, "--steps", 5)
    is_same, detail = found["text"] == found["float_text"], repr(found["text"])
    yield Figure("SmolLM2 in float16: the same five tokens", is_same, "", None, 1, detail)
    detail = f"error {found['error']:.3g}, {len(found['kept_in_float'])} nodes in float"
    yield Figure("SmolLM2 in float16: share", found["share"], "of the work", None, 0.95, detail)


def _cost(subject: Subject, scratch: Path, rounds: int, target: float | None) -> Iterator[Figure]:
    """All that `precision` does, against `run` when that is at its fastest."""
    workspace, runs = Workspace.open(model_path(subject.file)), _feeds(subject, scratch / "seen")
    layers = len(workspace.precision("int8", runs[:1], min_share=0.7).nodes)
    whole = {"run": lambda index: workspace.run(runs[index % len(runs)])}
    searches, single_runs = [], []
    for _ in range(rounds):
        began = time.perf_counter()
        workspace.precision("int8", runs, min_share=0.7)
        searches.append(time.perf_counter() - began)
        single_runs.append(race(whole)["run"])
    seconds, run = median(searches), median(single_runs)
    detail = f"{seconds:.2f} s against {layers} layers x {len(runs)} pictures x {1e3 * run:.2f} ms"
    ratio = seconds / (layers * len(runs) * run)
    name = f"{subject.title}: ranking and choosing"
    yield Figure(name, ratio, "x a run for each", target, None, detail)


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        _write_pictures(scratch / "seen", 0)
        _write_pictures(scratch / "unseen", 1)
        yield from _ocr(scratch)
        yield from _cost(_MOBILENET, scratch, 9, 0.5)
        for subject in _INT8:
            yield from _int8(subject, scratch)
        yield from _cost(_RESNET, scratch, 1, None)
        yield from _language()
