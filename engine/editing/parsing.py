"""Turns what people type, or pass from Python, into attribute values, types, sizes and arrays."""

from __future__ import annotations

import ast
import numbers
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from opscope.engine import limits
from opscope.engine.dialects.base import AttributeSpec
from opscope.engine.dialects.onnx.types import DTYPES, TYPE_NUMBERS
from opscope.engine.errors import EditError
from opscope.engine.graph.dims import Dim, Shape, Unknown, symbol
from opscope.engine.graph.layout import Layout, type_name
from opscope.engine.graph.node import AttributeReference
from opscope.engine.graph.shape_text import parse_shape
from opscope.engine.graph.tensor import Tensor

ELEMENT_TYPES = {type_name(dtype): dtype for dtype in DTYPES.values()}
# As in ONNX, and unlike in numpy, float is float32.
_OTHER_SPELLINGS = {"float": "float32", "double": "float64", "half": "float16", "str": "string"}
_TRUTHS = {"true": 1, "false": 0}


def element_type(given: Any) -> np.dtype[Any]:
    """From a name or anything that numpy takes for a type."""
    if isinstance(given, str):
        name = given.strip().lower()
        name = re.sub(r"^fp?(?=\d\d$)", "float", _OTHER_SPELLINGS.get(name, name))
    else:
        try:
            name = type_name(np.dtype(given))
        except TypeError:
            name = ""
    if name not in ELEMENT_TYPES:
        raise EditError(f"'{given}' is not an element type, such as float32 or int64")
    return ELEMENT_TYPES[name]


def plain_dims(dims: str | Sequence[Any]) -> tuple[int | str | None, ...]:
    """A string is a symbolic size; None and -1 are unknown ones."""
    if isinstance(dims, str):
        return parse_shape(dims)
    if not np.iterable(dims):
        raise EditError(f"a shape is a list of sizes, not {dims!r}")
    sizes = [dim.item() if isinstance(dim, np.generic) else dim for dim in dims]
    for dim in sizes:
        if not (
            dim is None or isinstance(dim, str) or (isinstance(dim, int) and -1 <= dim < 2**63)
        ):
            raise EditError(f"{dim!r} is not a size: use a whole number, a name or None")
    return tuple(None if dim in (-1, "", "?") else dim for dim in sizes)


def input_shape(name: str, dims: str | Sequence[Any]) -> Shape:
    def size(dim: int | str | None) -> Dim:
        if dim is None:
            return Unknown(f"the input '{name}' leaves it open")
        return symbol(dim) if isinstance(dim, str) else dim

    shape = tuple(map(size, plain_dims(dims)))
    limits.RANK.check(len(shape), f"'{name}'")
    return shape


def tensor_of(values: Any, usual: np.dtype[Any] | None = None) -> Tensor:
    """An array keeps its type. Python's numbers take the `usual` one, or float32 or int64."""
    if isinstance(values, Tensor):
        return values
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise EditError("the rows of the values differ in length") from error
    if array.dtype.kind == "S":
        array = np.char.decode(array, "utf-8", "surrogateescape")
    if array.dtype.hasobject and not all(isinstance(item, str) for item in array.flat):
        raise EditError("the values must be all numbers or all strings")
    if not isinstance(values, np.ndarray | np.generic) and array.dtype.kind in "biuf":
        if usual is not None and not usual.hasobject:
            return Tensor.of(converted(array, usual))
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
    return Tensor.of(array, element_type(array.dtype))


def is_integral(dtype: np.dtype[Any]) -> bool:
    return "int" in dtype.name or dtype.kind == "b"


def converted(array: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray:
    """Floats are rounded to the type, but a whole-number type must hold each value exactly."""
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
        wrong = result.astype(array.dtype) != array if is_integral(dtype) else np.False_
        wrong = wrong | ((array < 0) if dtype.kind == "u" else False)
    if wrong.any():
        raise EditError(f"{type_name(dtype)} cannot hold the value {array[wrong].flat[0]}")
    return result


def parse_number(text: str) -> int | float:
    word = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-").strip().lower()
    if word in _TRUTHS:
        return _TRUTHS[word]
    try:
        return int(word) if word.lstrip("+-").isdecimal() else float(word)
    except ValueError:
        hint = "; write decimals with a point" if re.fullmatch(r"-?\d+,\d+", word) else ""
        raise EditError(f"'{text.strip()}' is not a number{hint}") from None


def attribute_value(value: Any, spec: AttributeSpec | None, old: Any = None) -> Any:
    """The value in the attribute's own kind, which without a spec is that of the `old` value."""
    if isinstance(value, AttributeReference | Layout):
        return value
    kind = spec.kind if spec else _kind_of(value if old is None else old)
    if kind.endswith("tensor"):
        usual = old.dtype if isinstance(old, Tensor) else None
        return tensor_of(_literal(value) if isinstance(value, str) else value, usual)
    if kind.removesuffix("s") not in ("int", "float", "string", "tensor"):
        raise EditError(f"an attribute of the kind '{kind}' cannot be given a value")
    choices = spec.choices if spec else ()
    if not kind.endswith("s"):
        return _item(value, kind, choices)
    items = _split(value, kind) if isinstance(value, str) else value
    items = items if np.iterable(items) and not isinstance(items, bytes) else [items]
    return tuple(_item(item, kind[:-1], choices) for item in items)


def _kind_of(value: Any) -> str:
    if isinstance(value, tuple | list):
        kinds = set(map(_kind_of, value))
        return f"{'float' if 'float' in kinds else next(iter(kinds), 'int')}s"
    if isinstance(value, Tensor | np.ndarray):
        return "tensor"
    if isinstance(value, numbers.Real):
        return "int" if isinstance(value, numbers.Integral) else "float"
    return "string"


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text.strip())
    except (ValueError, SyntaxError, MemoryError, RecursionError):
        raise EditError(f"'{text}' is not a number or a list such as [[1, 2], [3, 4]]") from None


def _split(text: str, kind: str) -> list[str]:
    body = text.strip().strip("[](){}")
    parts = re.split(r"[,;]" if kind == "strings" else r"[,;\s×]|(?<=\d)x(?=\d)", body)
    return [part.strip().strip("'\"") for part in parts if part.strip()]


def _item(value: Any, kind: str, choices: tuple[Any, ...]) -> Any:
    if kind == "tensor":
        return tensor_of(value)
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.size == 1):
        value = value.item()
    if kind == "string":
        if "true" in choices and value in (True, False):
            return str(bool(value)).lower()
        if not isinstance(value, str | bytes):
            raise EditError(f"expected text, found {value!r}")
        text = value if isinstance(value, str) else value.decode("utf-8", "surrogateescape")
        return next((c for c in choices if str(c).lower() == text.strip().lower()), text)
    if isinstance(value, str):
        names_types = set(choices) >= DTYPES.keys() and value.strip()[:1].isalpha()
        value = TYPE_NUMBERS[element_type(value)] if names_types else parse_number(value)
    if not isinstance(value, numbers.Real):
        raise EditError(f"expected one number, found {value!r}")
    if kind == "float":
        with np.errstate(over="ignore"):  # as the file will hold it
            return float(np.float32(value))
    if not -(2**63) <= float(value) <= 2**63 or value != (whole := int(value)) or whole >= 2**63:  # type: ignore[call-overload]
        raise EditError(f"expected a whole number of up to 64 bits, found {value}")
    return whole
