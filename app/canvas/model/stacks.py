"""Finds layers that repeat, and the tensors that each of them has one of."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import TypeAlias

from opscope.app.canvas.model.groups import Group, GroupKind

Stack: TypeAlias = list[Group]
_FEWEST = 4
_LEAST_SHARED = 0.9  # of their operators; the first layer often prepares something for the others
_NUMBERED = re.compile(r"(.*?)(\d{1,9})")
_NUMBER = re.compile(r"\d+")


def stacks_among(groups: Iterable[Group]) -> list[Stack]:
    """Sibling groups that are numbered in a row, made alike, and each feed the next."""
    numbered = [
        (match[1], int(match[2]), group)
        for group in groups
        if group.kind is GroupKind.SCOPE and (match := _NUMBERED.fullmatch(group.title))
    ]
    if len(numbered) < _FEWEST:
        return []
    stacks: list[Stack] = []
    expected, first, given = None, Counter[str](), set[str]()
    for stem, number, group in sorted(numbered, key=lambda entry: entry[:2]):
        members = group.members()
        types = Counter(node.type for node in members)
        is_fed = any(not given.isdisjoint(node.reads) for node in members)
        shared = (types & first).total() / max(types.total(), first.total())
        if (stem, number) != expected or shared < _LEAST_SHARED or not is_fed:
            stacks.append([])
            first = types
        stacks[-1].append(group)
        expected = stem, number + 1
        given = {name for node in members for name in node.outputs if name}
    return [stack for stack in stacks if len(stack) >= _FEWEST]


def stack_title(stack: Stack) -> str:
    """Such as "layers.0 to 29"."""
    return f"{stack[0].title} to {_NUMBER.findall(stack[-1].title)[-1]}"


def bundles(tensors: Iterable[tuple[str, Hashable]]) -> list[list[str]]:
    """Those that differ only by the numbers in their names, and have the same second item."""
    found: dict[Hashable, list[str]] = {}
    for name, kind in tensors:
        found.setdefault((tuple(_NUMBER.split(name)), kind), []).append(name)
    return [names for names in found.values() if len(names) >= _FEWEST]


def bundle_title(names: list[str]) -> str:
    """Such as "present.*.key"."""
    columns = zip(*map(_NUMBER.findall, names), strict=True)
    numbers = iter([column[0] if len(set(column)) == 1 else "*" for column in columns])
    return _NUMBER.sub(lambda _: next(numbers), names[0])
