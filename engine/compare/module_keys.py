"""The keys of modules' outputs: `name`, `name@2` for a second call, `name[1]` for a part.

`name(input)` is what a module was given.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from opscope.engine.graph.stored import Array

WHOLE_MODEL, INPUT = "forward()", "(input)"
_KEY = re.compile(r"(.*?)(?:@(\d{1,9}))?(?:\[(.*)\]|\(input\))?", re.S)
_DEEPEST_WRAPPER = 3


class Key(NamedTuple):
    """`call` counts from 1, and is 0 if the key does not say."""

    text: str
    module: str
    call: int
    part: str

    @classmethod
    def of(cls, text: str) -> Key:
        match = _KEY.fullmatch(text)
        assert match is not None
        return cls(text, match[1], int(match[2] or 0), match[3] or "")

    @property
    def is_input(self) -> bool:
        return self.text.endswith(INPUT)


def key_text(module: str, call: int, part: str) -> str:
    return module + f"@{call}" * bool(call) + f"[{part}]" * bool(part)


def names_in_file(wanted: Collection[str], filed: Collection[str]) -> dict[str, str]:
    """What the file calls each module. Either side may have been put in a wrapper."""

    def moved(gone: str, added: str) -> dict[str, str]:
        names = {x: added + x.removeprefix(gone) for x in wanted if x.startswith(gone)}
        return {name: other for name, other in names.items() if other in filed}

    options = [moved("", ""), *(moved(x, "") for x in _wrappers(wanted))]
    options += [moved("", x) for x in _wrappers(filed)]
    found = max(options, key=len)
    shortened = {name: _without_containers(name, wanted) for name in wanted if name not in found}
    uses = Counter([*found.values(), *shortened.values()])
    return found | {name: x for name, x in shortened.items() if x in filed and uses[x] == 1}


def _wrappers(names: Iterable[str]) -> list[str]:
    """The starts that most of the names share."""
    listed = list(names)
    starts = Counter(x for name in listed for x in list(_starts(name))[:_DEEPEST_WRAPPER])
    return [f"{start}." for start, count in starts.items() if 2 * count > len(listed)]


def _starts(name: str) -> Iterator[str]:
    return (name[: dot.start()] for dot in re.finditer(r"\.", name))


def _without_containers(name: str, called: Collection[str]) -> str:
    """The TorchScript exporter leaves out what is never called, unless its items are numbered."""
    steps = name.split(".")
    outer = zip(steps, steps[1:], _starts(name), strict=False)
    kept = [step for step, inner, start in outer if start in called or inner.isdigit()]
    return ".".join([*kept, steps[-1]])


class Distinct:
    """Gives the first of all equal arrays, so that `is` tells them apart and memory is shared."""

    def __init__(self) -> None:
        self._alike: dict[tuple[Any, ...], list[Array]] = {}

    def first_equal(self, array: Array) -> Array:
        sample = array.flat[:: max(1, array.size // 16)].tobytes()
        earlier = self._alike.setdefault((array.shape, array.dtype, sample), [])
        if (first := next((x for x in earlier if np.array_equal(x, array)), None)) is None:
            earlier.append(first := array)
        return first
