"""`opscope run` over 1,000 pictures, beside 100, each in a process of its own."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from benchmarks.timing import Figure, Skipped
from PIL import Image

_RUN = "import sys; from opscope.app.cli import main; sys.exit(main())"


def _run(model: Path, folder: Path) -> tuple[float, int]:
    """The seconds and the peak memory."""
    arguments = ["run", model, "--input", folder, "--save", folder.with_suffix(".npz")]
    began = time.perf_counter()
    child = subprocess.Popen([sys.executable, "-c", _RUN, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    assert child.returncode == 0
    return time.perf_counter() - began, usage.ru_maxrss


def measure() -> Iterator[Figure]:
    if not os.environ.get("OPSCOPE_CORPUS"):
        raise Skipped("OPSCOPE_CORPUS does not name the model corpus")
    model = Path(os.environ["OPSCOPE_CORPUS"], "onnx", "mobilenetv2_keras_tf2onnx.onnx")
    random, found = np.random.default_rng(0), {}
    with tempfile.TemporaryDirectory() as scratch:
        for count in (2, 100, 1000):
            (folder := Path(scratch, str(count))).mkdir()
            for index in range(count):
                pixels = random.integers(0, 256, (160, 160, 3), np.uint8)
                Image.fromarray(pixels).save(folder / f"{index:04}.jpg")
            if count == 2:
                _run(model, folder)  # compiles the kernels
            found[count] = _run(model, folder)
    (start, _), (short, small), (long, large) = found.values()
    yield Figure("peak memory of 1,000 pictures", large / small, "x that of 100", 1.2)
    detail = f"{long:.1f} s and {short:.1f} s"
    yield Figure("time of 1,000 pictures", long / short, "x that of 100", 12, detail=detail)
    ratio = (long - start) / 998 / ((short - start) / 98)
    yield Figure("time of each, without the start", ratio, "x that among 100")
