"""Runs models in another runtime, in a child process whose crash harms nobody."""

from __future__ import annotations

import importlib.util
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from concurrent.futures import wait as wait_for
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import numpy as np

from opscope.engine.analysis.infer import Analysis
from opscope.engine.compare.runtimes.record import Answer, Kernel, ProviderError
from opscope.engine.compare.runtimes.registry import Deployment
from opscope.engine.errors import OpscopeError
from opscope.engine.formats.registry import EXPORT_FORMAT, FORMATS, format_of
from opscope.engine.formats.saving import save_model
from opscope.engine.graph.model import Model
from opscope.engine.graph.signatures import SIGNATURE
from opscope.engine.graph.stored import Array

# -P keeps the files of the current folder from shadowing the modules that the runtimes import.
_CHILD = ("-P", "-m", "opscope.engine.compare.runtimes.child")
_POLL_SECONDS = 0.05


class RefusalError(OpscopeError):
    """The runtime would not load or run the model, or crashed on it."""


class _Results(Mapping[str, Array]):
    """The child's tensors stay on disk, outside the memory budget, for as long as this lives."""

    def __init__(self, folder: tempfile.TemporaryDirectory[str], names: Sequence[str]) -> None:
        self._folder = folder
        self._files = {name: Path(folder.name, f"result{i}.npy") for i, name in enumerate(names)}

    def __del__(self) -> None:
        self._folder.cleanup()

    def __getitem__(self, name: str) -> Array:
        return np.load(self._files[name], allow_pickle=False)

    def __contains__(self, name: object) -> bool:
        return name in self._files

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)


def has_primitives(model: Model) -> bool:
    """Whether it has nodes that only Opscope knows."""
    return any(node.op.domain == "opscope" for _, node in model.walk())


class RuntimeProcess:
    """One child serves every request within the `with`, and is started again after a crash.

    `wait` is called often while the runtime works, and may raise to cancel.
    """

    def __init__(self, deployment: Deployment, wait: Callable[[], None] = lambda: None) -> None:
        self.deployment, self.runtime, self.wait = deployment, deployment.runtime, wait
        if importlib.util.find_spec(self.runtime.module) is None:
            cure = f"add it with: pip install {self.runtime.package}"
            raise OpscopeError(f"{self.runtime.title} is not installed; {cure}")
        self._child: subprocess.Popen[bytes] | None = None
        self._signatures: dict[Path, str] = {}  # of the files that were written

    def __enter__(self) -> Self:
        self._holder, self._reader = _scratch(), ThreadPoolExecutor(1, "opscope-runtime")
        self._log = Path(self._holder.name, "log.txt")
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()
        self._reader.shutdown()
        self._holder.cleanup()

    def is_native(self, model: Model) -> bool:
        """Whether the runtime loads the model's own format, and so needs no export."""
        return format_of(model).runtimes.get(self.runtime.name) == model.dialect

    def write(self, analysis: Analysis, slot: str = "model", standard: bool = False) -> Path:
        """The model as a file for the runtime. It replaces the last one in the same `slot`."""
        is_own = self.is_native(analysis.model) and not standard
        written = format_of(analysis.model) if is_own else EXPORT_FORMAT
        if self.runtime.name not in written.runtimes:
            loaded = " or ".join(f.suffix for f in FORMATS if self.runtime.name in f.runtimes)
            raise OpscopeError(f"{self.runtime.title} loads only {loaded} files")
        path = Path(self._holder.name, slot, f"model{written.suffix}")
        path.parent.mkdir(exist_ok=True)
        save_model(analysis, path, standard)
        self._signatures[path] = analysis.model.metadata.get(SIGNATURE, "")
        return path

    def run(
        self, model: Path, feeds: Mapping[str, Any], level: str | None = None, **more: Any
    ) -> Answer:
        """By default at the deployment's level. `more` are fields of `Request`."""
        return self._ask("run", model, feeds, level, more)

    def profile(self, model: Path, feeds: Mapping[str, Any], runs: int) -> Answer:
        if self.runtime.profile is None:
            raise OpscopeError(f"{self.runtime.title} does not report the time of each node")
        return self._ask("profile", model, feeds, None, {"runs": runs})

    def _ask(
        self, action: str, model: Path, feeds: Mapping[str, Any], level: str | None, more: Any
    ) -> Answer:
        holder, title = _scratch(), self.runtime.title
        folder = Path(holder.name)
        request = {
            "runtime": self.runtime.name,
            "action": action,
            "model": str(model),
            "feeds": list(feeds),
            "provider": self.deployment.provider,
            "level": self.deployment.level if level is None else level,
            "signature": self._signatures.get(model, ""),
        }
        try:
            for index, (name, value) in enumerate(feeds.items()):
                if not isinstance(value, np.ndarray):
                    cause = f"only tensors can be fed to {title}, and '{name}' is not one"
                    raise OpscopeError(cause)
                array = value.astype(str) if value.dtype.hasobject else value
                np.save(folder / f"feed{index}.npy", array, allow_pickle=False)
            (folder / "request.json").write_text(json.dumps(request | more), "ascii")
            reply = self._exchange(folder)
            if "no_provider" in reply:
                raise ProviderError(f"{title} {reply['no_provider']}")
            if "refusal" in reply:
                raise RefusalError(f"{title} could not run it: {reply['refusal'][:600]}")
        except BaseException:
            holder.cleanup()
            raise
        reply["tensors"] = _Results(holder, reply["tensors"])
        reply["kernels"] = [Kernel(*fields) for fields in reply["kernels"]]
        return Answer(**reply)

    def _exchange(self, folder: Path) -> dict[str, Any]:
        child = self._child = self._child or self._start()
        assert child.stdin and child.stdout
        try:
            with suppress(BrokenPipeError):  # it has died, which is reported below
                os.write(child.stdin.fileno(), json.dumps(str(folder)).encode() + b"\n")
            line = self._reader.submit(child.stdout.readline)
            while not wait_for([line], _POLL_SECONDS).done:
                self.wait()
        except BaseException:
            self._stop()
            raise
        if line.result():
            return dict(json.loads(line.result()))
        status = child.wait()
        self._stop()
        if status < 0:
            raise RefusalError(f"{self.runtime.title} crashed: {signal.strsignal(-status)}")
        lines = self._log.read_text("utf-8", "replace").strip().splitlines()
        cause = lines[-1][:600] if lines else f"exit status {status}"
        raise RefusalError(f"{self.runtime.title} could not run it: {cause}")

    def _start(self) -> subprocess.Popen[bytes]:
        environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1", "PYTHONIOENCODING": "utf-8"}
        with self._log.open("wb") as log:
            pipe, command = subprocess.PIPE, [sys.executable, *_CHILD]
            return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, env=environment)

    def _stop(self) -> None:
        if (child := self._child) is not None:
            self._child = None
            with child:
                child.kill()
                self._reader.submit(child.wait).result()  # after any read that is under way


def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="opscope-", ignore_cleanup_errors=True)
