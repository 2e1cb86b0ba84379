"""The one way to compile a kernel: without the GIL, without fastmath, cached between starts."""

from __future__ import annotations

import hashlib
import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, event
from platformdirs import user_cache_path

_FOLDER = Path(__file__).parent
_KERNEL_IMPORT = re.compile(r"^from opscope\.engine\.kernels\.(\w+) import", re.MULTILINE)


@cache
def _cache_folder(source: Path) -> str:
    """numba misses edits to a callee in another file, so the folder's name covers those too."""
    digest, files = hashlib.sha256(), [source]
    for file in files:
        text = file.read_text(encoding="utf-8")
        digest.update(text.encode())
        imported = dict.fromkeys(_FOLDER / f"{name}.py" for name in _KERNEL_IMPORT.findall(text))
        files += [path for path in imported if path not in files]
    return str(user_cache_path("opscope") / "kernels" / f"{source.stem}-{digest.hexdigest()[:16]}")


class _BareCache(caching.FunctionCache):
    """Loads without first importing numba's whole library, which takes a third of a second."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def kernel(
    function: Callable[..., Any] | None = None, /, bare: bool = False, **options: Any
) -> Any:
    """Use as `@kernel` or `@kernel(parallel=True)`.

    A `bare` kernel allocates nothing and calls no other, and so loads sooner.

    Import what a kernel calls as `from opscope.engine.kernels.MODULE import NAME`: that is how
    the cache learns of it.
    """
    if function is None:
        return lambda later: kernel(later, bare, **options)
    # The setting is global and read only here, so other users of numba keep their own.
    previous = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = _cache_folder(Path(inspect.getfile(function)))
    try:
        options |= {"_nrt": False} if bare else {"cache": True}
        compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
        if bare:
            compiled._cache = _BareCache(function)
        return compiled
    finally:
        numba.config.CACHE_DIR = previous


class _CompileListener(event.Listener):
    def __init__(self, report: Callable[[str], None]) -> None:
        self._report = report

    def on_start(self, started: Any) -> None:
        function = started.data["dispatcher"].py_func
        if function.__module__.startswith("opscope."):
            self._report(function.__module__.rpartition(".")[2])

    def on_end(self, ended: Any) -> None:
        """Only starts are reported."""


@contextmanager
def reporting_compiles(report: Callable[[str], None]) -> Iterator[None]:
    """Call `report` with a kernel's family whenever one has to be compiled."""
    with event.install_listener("numba:compile", _CompileListener(report)):
        yield
