"""Runs a model in ONNX Runtime or OpenVINO, in a child process whose crash harms nobody."""

from __future__ import annotations

import importlib.util
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from opscope.engine.analysis.infer import Analysis
from opscope.engine.errors import OpscopeError
from opscope.engine.formats.registry import EXPORT_FORMAT, format_of
from opscope.engine.formats.saving import save_model
from opscope.engine.graph.stored import Array

TITLES = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
_CHILD = Path(__file__).with_name("runtime_child.py")
_POLL_SECONDS = 0.05


class _Results(Mapping[str, Array]):
    """The child's tensors stay on disk, outside the memory budget, for as long as this lives."""

    def __init__(self, folder: tempfile.TemporaryDirectory[str], names: Sequence[str]) -> None:
        self._folder = folder
        files = {name: Path(folder.name, f"result{i}.npy") for i, name in enumerate(names)}
        self._files = {name: file for name, file in files.items() if file.exists()}

    def __getitem__(self, name: str) -> Array:
        return np.load(self._files[name], allow_pickle=False)

    def __contains__(self, name: object) -> bool:
        return name in self._files

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)


def run_elsewhere(
    runtime: str,
    analysis: Analysis,
    feeds: Mapping[str, Any],
    names: Sequence[str],
    wait: Callable[[], None],
) -> Mapping[str, Array]:
    """Those of the named tensors that the runtime can give."""
    title = TITLES[runtime]
    if importlib.util.find_spec(runtime) is None:
        raise OpscopeError(f"{title} is not installed; add it with: pip install {runtime}")
    holder = tempfile.TemporaryDirectory(prefix="opscope-", ignore_cleanup_errors=True)
    folder = Path(holder.name)
    try:
        own = format_of(analysis.model)
        is_native = own.runtimes.get(runtime) == analysis.model.dialect
        model = folder / f"model{(own if is_native else EXPORT_FORMAT).suffix}"
        has_primitives = any(node.op.domain == "opscope" for _, node in analysis.model.walk())
        save_model(analysis, model, standard=has_primitives)
        for index, (name, value) in enumerate(feeds.items()):
            if not isinstance(value, np.ndarray):
                raise OpscopeError(f"only tensors can be fed to {title}, and '{name}' is not one")
            array = value.astype(str) if value.dtype.hasobject else value
            np.save(folder / f"feed{index}.npy", array, allow_pickle=False)
        request = {"runtime": runtime, "model": model.name, "feeds": list(feeds), "names": names}
        (folder / "request.json").write_text(json.dumps(request), "ascii")
        _run_child(title, folder, wait)
    except BaseException:
        holder.cleanup()
        raise
    return _Results(holder, names)


def _run_child(title: str, folder: Path, wait: Callable[[], None]) -> None:
    log = folder / "log.txt"
    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1", "PYTHONIOENCODING": "utf-8"}
    # -P keeps this package's modules from shadowing those that the runtimes import.
    command = [sys.executable, "-P", str(_CHILD), str(folder)]
    with log.open("wb") as output:
        child = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=environment
        )
    try:
        while True:
            try:
                status = child.wait(_POLL_SECONDS)
                break
            except subprocess.TimeoutExpired:
                wait()
    finally:
        child.kill()
        child.wait()
    if status < 0:
        raise OpscopeError(f"{title} crashed: {signal.strsignal(-status)}")
    if status:
        lines = log.read_text("utf-8", "replace").strip().splitlines() or [f"exit status {status}"]
        raise OpscopeError(f"{title} could not run it: {lines[-1][:600]}")
