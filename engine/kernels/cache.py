"""Keeps compiled kernels between starts. Whatever is wrong with the cache, it only costs time.

numba's own trusts its files, shares an index between processes that may write at once, and raises
if it cannot write. Here each compiled form is one file, which starts with its own checksum.
"""

from __future__ import annotations

import hashlib
import inspect
import os
import pickle
import re
import secrets
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import caching, compiler, serialize
from platformdirs import user_cache_path

_FOLDER = Path(__file__).parent
_KERNEL_IMPORT = re.compile(r"^from opscope\.engine\.kernels\.(\w+) import", re.MULTILINE)
_CHECKSUM_BYTES = 32


@cache
def _cache_folder(source: Path) -> Path:
    """Its name covers the source, and that of every kernel that it may call."""
    digest, files = hashlib.sha256(), [source]
    for file in files:
        text = file.read_text(encoding="utf-8")
        digest.update(text.encode())
        imported = dict.fromkeys(_FOLDER / f"{name}.py" for name in _KERNEL_IMPORT.findall(text))
        files += [path for path in imported if path not in files]
    return user_cache_path("opscope") / "kernels" / f"{source.stem}-{digest.hexdigest()[:16]}"


class KernelCache(caching.NullCache):
    """A `bare` kernel loads without numba's whole library, which takes a third of a second."""

    _index_key = caching.Cache._index_key

    def __init__(self, function: Callable[..., Any], bare: bool) -> None:
        self._py_func, self._bare = function, bare
        self._folder = _cache_folder(Path(inspect.getfile(function)))

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        if not self._bare:
            target_context.refresh()
        key = self._index_key(sig, target_context.codegen())
        try:
            data = self._path(key).read_bytes()
        except OSError:
            return None
        checksum, body = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
        if hashlib.sha256(body).digest() != checksum:
            return None
        stored_key, parts = pickle.loads(body)
        if stored_key != key:  # two signatures may read the same
            return None
        return compiler.CompileResult._rebuild(target_context, *parts)

    def save_overload(self, sig: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # addresses that hold in this process only
            return
        key = self._index_key(sig, result.codegen)
        body, path = serialize.dumps((key, result._reduce())), self._path(key)
        temporary = path.with_suffix(f".{secrets.token_hex(8)}")
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            temporary.write_bytes(hashlib.sha256(body).digest() + body)
            os.replace(temporary, path)
        except OSError:
            with suppress(OSError):
                temporary.unlink()

    def _path(self, key: Any) -> Path:
        code = self._py_func.__code__
        identity = key, code.co_firstlineno, numba.__version__, sys.version, np.__version__
        digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:24]
        return self._folder / f"{code.co_name.strip('<>')}-{digest}.nbc"
