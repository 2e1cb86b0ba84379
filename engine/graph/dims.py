"""Sizes that may be symbolic.

A `Dim` is an int, an integer polynomial over symbols (`Expr`) or `Unknown`. All three support
`+ - * //`, so one formula serves both a shape rule and a run. Symbols are never negative.
"""

from __future__ import annotations

import math
import operator
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

_LONGEST_TEXT = 400  # keeps a hostile chain of operators from growing an expression without end
_PROOF_DEPTH = 3


@dataclass(frozen=True, slots=True)
class Unknown:
    """A size that cannot be told, and why. Arithmetic keeps the reason."""

    reason: str

    def _absorb(self, _: Any = None) -> Unknown:
        return self

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _absorb
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _absorb

    def __neg__(self) -> Unknown:
        return self

    def __str__(self) -> str:
        return "?"


class Atom(NamedTuple):
    """A factor that polynomial arithmetic cannot look into."""

    text: str
    kind: str = "symbol"  # or "//", "min", "max"
    operands: tuple[Any, ...] = ()


Monomial: TypeAlias = tuple[Atom, ...]
Terms: TypeAlias = dict[Monomial, int]


class Expr:
    """A polynomial with at least one symbol. Equal expressions have equal text."""

    __slots__ = ("terms", "text")

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.text = _format(terms)

    def __str__(self) -> str:
        return self.text

    __repr__ = __str__

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Expr) and self.terms == other.terms)

    def __add__(self, other: Dim) -> Dim:
        return _add(self, other)

    def __mul__(self, other: Dim) -> Dim:
        return _multiply(self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Dim:
        return _multiply(self, -1)

    def __sub__(self, other: Dim) -> Dim:
        return _add(self, -other)

    def __rsub__(self, other: Dim) -> Dim:
        return _add(-self, other)

    def __floordiv__(self, other: Dim) -> Dim:
        return _divide(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    @property
    def atom(self) -> Atom | None:
        """The single factor that this expression consists of, if so."""
        (monomial, factor), *rest = self.terms.items()
        return monomial[0] if not rest and factor == 1 and len(monomial) == 1 else None


Dim: TypeAlias = int | Expr | Unknown
Shape: TypeAlias = tuple[Dim, ...]


@lru_cache(maxsize=4096)
def symbol(name: str) -> Expr:
    """The size called `name`."""
    return Expr({(Atom(name),): 1})


def product(dims: Iterable[Dim]) -> Dim:
    """The element count of a shape."""
    count: Dim = 1
    for dim in dims:
        count = count * dim
    return count


def ceil_div(a: Dim, b: Dim) -> Dim:
    return (a + b - 1) // b


class _Assumptions(threading.local):
    """While the analysis applies a rule: the differences that the rule takes to be 0."""

    gaps: list[Expr] | None = None


ASSUMPTIONS = _Assumptions()


def assume_equal(a: Dim, b: Dim) -> None:
    """Note that the rule being applied holds only where these sizes are equal."""
    if ASSUMPTIONS.gaps is not None and a != b and isinstance(gap := a - b, Expr):
        ASSUMPTIONS.gaps.append(gap)


def differ(a: Dim, b: Dim) -> bool:
    """Whether the sizes are different for every value of the symbols.

    If that depends on the symbols, the rule that asks is taken to assume that they are equal.
    """
    if isinstance(a, int) and isinstance(b, int):
        return a != b
    gap = a - b
    if isinstance(gap, Expr):
        assume_equal(a, b)
    return isinstance(gap, int) and gap != 0


def at_most(a: Dim, b: Dim) -> bool:
    """Whether a <= b can be proved."""
    return _at_least_zero(b - a, _PROOF_DEPTH)


@lru_cache(maxsize=8192)
def _at_least_zero(dim: Dim, depth: int) -> bool:
    """Replaces up to `depth` quotients and extremes by their bounds, until the sign shows."""
    if not isinstance(dim, Expr):
        return isinstance(dim, int) and dim >= 0
    if all(k > 0 and all(map(_never_negative, monomial)) for monomial, k in dim.terms.items()):
        return True
    inner = ((m[0], k) for m, k in dim.terms.items() if len(m) == 1 and m[0].operands)
    atom, k = max(inner, key=lambda term: len(term[0].text), default=(None, 0))
    if atom is None or not depth:
        return False
    rest = dim - Expr({(atom,): k})
    if atom.kind != "//":
        enough = any if (atom.kind == "max") == (k > 0) else all
        return enough(_at_least_zero(rest + k * x, depth - 1) for x in atom.operands)
    a, b = atom.operands
    # b * dim is at least this bound; and being whole, dim is at least 0 if it is above -1.
    bound = rest * b + k * (a - b + 1 if k > 0 else a)
    return isinstance(b, int) and _at_least_zero(bound + b - 1, depth - 1)


def minimum(a: Dim, b: Dim) -> Dim:
    return a if at_most(a, b) else b if at_most(b, a) else _extreme("min", a, b)


def maximum(a: Dim, b: Dim) -> Dim:
    return b if at_most(a, b) else a if at_most(b, a) else _extreme("max", a, b)


def best_known(a: Dim, b: Dim) -> Dim:
    """The more telling of two sizes that must be equal."""
    return b if isinstance(a, Unknown) or (isinstance(b, int) and not isinstance(a, int)) else a


def substitute(dim: Dim, values: Mapping[str, Dim]) -> Dim:
    """The size with some of its symbols replaced."""
    if not isinstance(dim, Expr):
        return dim
    total: Dim = 0
    for monomial, factor in dim.terms.items():
        total = total + factor * product(_substitute_atom(atom, values) for atom in monomial)
    return total


def symbols_of(dim: Dim) -> set[str]:
    found: set[str] = set()
    for monomial in dim.terms if isinstance(dim, Expr) else ():
        for atom in monomial:
            found |= set().union(*map(symbols_of, atom.operands)) if atom.operands else {atom.text}
    return found


def format_shape(shape: Iterable[Dim] | None) -> str:
    """`1x64x56x56`, or `[batch, 384]` when a size is not a number."""
    if shape is None:
        return "unknown rank"
    dims = list(shape)
    if not dims:
        return "scalar"
    if all(isinstance(dim, int) for dim in dims):
        return "x".join(map(str, dims))
    return f"[{', '.join(map(str, dims))}]"


def _terms(dim: int | Expr) -> Terms:
    return dim.terms if isinstance(dim, Expr) else {(): operator.index(dim)}


def _build(terms: Terms) -> Dim:
    terms = {monomial: factor for monomial, factor in terms.items() if factor}
    if not any(terms):
        return terms.get((), 0)
    result = Expr(terms)
    return result if len(result.text) <= _LONGEST_TEXT else Unknown("its formula is too long")


@lru_cache(maxsize=8192)
def _add(a: Dim, b: Dim) -> Dim:
    if isinstance(a, Unknown) or isinstance(b, Unknown):
        return a if isinstance(a, Unknown) else b
    terms = dict(_terms(a))
    for monomial, factor in _terms(b).items():
        terms[monomial] = terms.get(monomial, 0) + factor
    return _build(terms)


@lru_cache(maxsize=8192)
def _multiply(a: Expr, b: Dim) -> Dim:
    if isinstance(b, Unknown):
        return b
    terms: Terms = {}
    for left, j in a.terms.items():
        for right, k in _terms(b).items():
            monomial = tuple(sorted(left + right, key=lambda atom: atom[:2]))
            terms[monomial] = terms.get(monomial, 0) + j * k
    return _build(terms)


@lru_cache(maxsize=8192)
def _divide(a: Dim, b: Dim) -> Dim:
    if isinstance(a, Unknown) or isinstance(b, Unknown):
        return a if isinstance(a, Unknown) else b
    if isinstance(b, Expr):
        return _divide_by_expression(a, b)
    if b == 0:
        return Unknown("it is divided by zero")
    if b < 0:
        return -a // -b
    whole = _build({monomial: factor // b for monomial, factor in _terms(a).items()})
    rest = _build({monomial: factor % b for monomial, factor in _terms(a).items()})
    if not isinstance(rest, Expr):
        return whole + rest // b
    common = math.gcd(b, *(factor for monomial, factor in rest.terms.items() if monomial))
    if common > 1:
        return whole + _build({m: k // common for m, k in rest.terms.items()}) // (b // common)
    offset = rest.terms.get((), 0)
    if (inner := _operands(rest - offset, "//")) and isinstance(inner[1], int):
        return whole + (inner[0] + offset * inner[1]) // (inner[1] * b)
    return whole + _quotient(rest, b)


def _divide_by_expression(a: int | Expr, b: Expr) -> Dim:
    """Long division, which must leave nothing over to be of use."""

    def leading(dim: int | Expr) -> tuple[Monomial, int]:
        return max(_terms(dim).items(), key=lambda t: (len(t[0]), [atom.text for atom in t[0]]))

    divisor, scale = leading(b)
    result: Dim = 0
    rest: Dim = a
    for _ in range(len(_terms(a)) + 1):
        if rest == 0:
            return result
        if isinstance(rest, Unknown):
            break
        monomial, factor = leading(rest)
        if factor % scale or any(monomial.count(x) < divisor.count(x) for x in divisor):
            break
        left = list(monomial)
        for atom in divisor:
            left.remove(atom)
        term = _build({tuple(left): factor // scale})
        result, rest = result + term, rest - term * b
    return _quotient(a, b)


def _quotient(a: int | Expr, b: int | Expr) -> Dim:
    left, right = (str(x) if str(x).replace("_", "").isalnum() else f"({x})" for x in (a, b))
    return _build({(Atom(f"{left}//{right}", "//", (a, b)),): 1})


def _operands(dim: Dim, kind: str) -> tuple[Dim, ...]:
    atom = dim.atom if isinstance(dim, Expr) else None
    return atom.operands if atom and atom.kind == kind else ()


def _extreme(kind: str, a: Dim, b: Dim) -> Dim:
    if isinstance(a, Unknown) or isinstance(b, Unknown):
        return a if isinstance(a, Unknown) else b
    operands = sorted({*(_operands(a, kind) or [a]), *(_operands(b, kind) or [b])}, key=str)
    return _build({(Atom(f"{kind}({','.join(map(str, operands))})", kind, tuple(operands)),): 1})


def _never_negative(atom: Atom) -> bool:
    return (any if atom.kind == "max" else all)(at_most(0, x) for x in atom.operands)


def _substitute_atom(atom: Atom, values: Mapping[str, Dim]) -> Dim:
    if atom.kind == "symbol":
        return values.get(atom.text, symbol(atom.text))
    result, *rest = (substitute(x, values) for x in atom.operands)
    for operand in rest:
        if atom.kind == "//":
            result = _divide(result, operand)
        else:
            result = (minimum if atom.kind == "min" else maximum)(result, operand)
    return result


def _format(terms: Terms) -> str:
    text = ""
    ordered = sorted(terms.items(), key=lambda t: (not t[0], t[1] < 0, [a.text for a in t[0]]))
    for monomial, factor in ordered:
        alone = len(monomial) == 1 and factor == 1
        parts = [f"({a.text})" if a.kind == "//" and not alone else a.text for a in monomial]
        if abs(factor) != 1 or not monomial:
            parts.insert(0, str(abs(factor)))
        text += ("-" if factor < 0 else "+" if text else "") + "*".join(parts)
    return text
