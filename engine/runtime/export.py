"""Writes tensors to files that numpy and spreadsheets read, without pickle."""

from __future__ import annotations

import csv
import os
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from opscope.engine.errors import FileError
from opscope.engine.graph.stored import Array


def save_arrays(path: Path, values: Iterable[tuple[str, Any]]) -> None:
    """An `.npz`, written one value at a time. Item 3 of a sequence `s` goes by `s.3`."""
    with replacing(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        for name, value in values:
            for key, array in flattened(name, value):
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, portable(array), allow_pickle=False)


def save_array(path: Path, array: Array) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        np.save(file, portable(array), allow_pickle=False)


def save_csv(path: Path, name: str, array: Array) -> None:
    """A row for each run along the last axis, after its index along the others."""
    array = np.atleast_1d(portable(array))
    leading = [f"axis {axis}" for axis in range(1, array.ndim - 1)]
    cell = _inert if array.dtype.kind == "U" else str
    with replacing(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        rows = csv.writer(file)
        rows.writerow([_inert(name), *leading, *range(array.shape[-1])])
        for index in np.ndindex(array.shape[:-1]):
            rows.writerow([*(index or [""]), *map(cell, array[index])])


def save_rows(path: Path, rows: Iterable[Iterable[Any]]) -> None:
    """A CSV file. None is an empty cell."""
    with (
        replacing(path) as partial,
        partial.open("w", newline="", encoding="utf-8", errors="replace") as file,
    ):
        cells = ([_inert(x) if isinstance(x, str) else x for x in row] for row in rows)
        csv.writer(file).writerows(cells)


def flattened(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    """The arrays within a value. Maps give their values, with the keys as `NAME.keys`."""
    if isinstance(value, dict):
        value = [value]
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        yield name, np.array([list(item.values()) for item in value])
        yield f"{name}.keys", np.array(list(value[0]))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from flattened(f"{name}.{index}", item)
    elif value is not None:
        yield name, value


def portable(array: Array) -> Array:
    """Strings as text, and types that numpy has no name for as the next wider one."""
    if array.dtype.hasobject:
        return array.astype(str)
    if array.dtype.isbuiltin == 2:
        return array.astype(np.int8 if "int" in array.dtype.name else np.float32)
    return array


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write, which takes the place of `path` only once it is whole."""
    target = path.resolve()
    partial = target.parent / f".{target.name}.{os.getpid()}.partial"
    try:
        if target.exists() and not target.is_file():
            raise FileError(path, "it is a folder or a device, not a file")
        yield partial
        partial.replace(target)
    except OSError as error:
        raise FileError(path, error.strerror or str(error)) from error
    finally:
        if partial.is_file():
            partial.unlink()


def _inert(text: str) -> str:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{text}" if text.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")) else text
