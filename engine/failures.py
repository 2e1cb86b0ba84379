"""Turns an exception that nobody meant to raise into an `InternalError`, and logs its traceback."""

from __future__ import annotations

import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from opscope.engine.errors import InternalError, OpscopeError

_MOST_LOG_BYTES = 1 << 20  # a longer log makes way for a new one
_LONGEST_CAUSE = 200
_PACKAGES = ("opscope", "numpy", "numba", "onnx", "PySide6-Essentials")


def versions() -> str:
    import platform  # these are slow to import, and rarely needed
    from importlib.metadata import version

    packages = ", ".join(f"{name} {version(name)}" for name in _PACKAGES)
    return f"{packages}, Python {platform.python_version()}, {platform.platform()}"


def log_path() -> Path:
    import platformdirs

    return platformdirs.user_log_path("opscope", appauthor=False) / "failures.log"


def own_failure(error: BaseException, doing: str, node: str = "") -> InternalError:
    """`doing` reads like "computing it". `node` is a label."""
    text = str(error).strip().partition("\n")[0][:_LONGEST_CAUSE]
    place = node and f" on node '{node}'"
    summary = f"Opscope failed{place} while {doing} ({type(error).__name__}{text and ': '}{text})"
    report = f"{summary}\n{''.join(traceback.format_exception(error))}"
    return InternalError(node, summary, report, _logged(log_path(), report))


@contextmanager
def own_failures(doing: str) -> Iterator[None]:
    """For work that goes over many nodes. The one at hand is the innermost variable `node`."""
    try:
        yield
    except (OpscopeError, MemoryError):
        raise
    except Exception as error:
        nodes = (frame.f_locals.get("node") for frame, _ in traceback.walk_tb(error.__traceback__))
        labels = [label for node in nodes if isinstance(label := getattr(node, "label", 0), str)]
        raise own_failure(error, doing, labels[-1] if labels else "") from error


@lru_cache(maxsize=256)  # each edit and each run meets the same failure again
def _logged(path: Path, report: str) -> Path | None:
    """None if the log cannot be written."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_file() and path.stat().st_size > _MOST_LOG_BYTES:
            path.replace(path.with_suffix(".old.log"))
        with path.open("a", encoding="utf-8", errors="backslashreplace") as log:
            log.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')}  {versions()}\n{report}\n")
    except OSError:
        return None
    return path
