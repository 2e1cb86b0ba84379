"""Times by node, with their totals by operator and by group."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

from opscope.engine.graph.node import Node
from opscope.engine.provenance.scopes import Lineage

REPEATS = 11  # timed runs for each set of feeds, unless the user says otherwise
_MOST_LISTED = 10


class NodeTime(NamedTuple):
    """`kernel` is what the runtime ran. A node that is `fused_into` another has no time of its own.

    `seconds` includes `added_seconds`, which went to steps that the runtime put beside the node,
    such as a change of memory format. It leaves out the node's subgraphs.
    """

    node: Node
    seconds: float = 0.0
    kernel: str = ""
    fused_into: str | None = None
    added_seconds: float = 0.0

    @property
    def remark(self) -> str:
        if self.fused_into:
            return f"fused into {self.fused_into}"
        return self.kernel or "not timed"


class Total(NamedTuple):
    name: str
    seconds: float
    nodes: Sequence[Node]


@dataclass(frozen=True, repr=False)
class Profile:
    """Times are medians of `runs` runs. `run_seconds` is that of a whole run."""

    runtime: str
    runs: int
    nodes: dict[str, NodeTime]
    run_seconds: float
    unassigned_seconds: float = 0.0  # of kernels that could be traced to no node
    notes: Sequence[str] = field(default_factory=list)
    lineages: Mapping[int, Lineage] = field(default_factory=dict)  # by the nodes' ids

    @property
    def total_seconds(self) -> float:
        return sum(each.seconds for each in self.nodes.values()) + self.unassigned_seconds

    @property
    def slowest(self) -> list[NodeTime]:
        return sorted(self.nodes.values(), key=lambda each: -each.seconds)

    @property
    def operators(self) -> list[Total]:
        return self._totals(lambda node: [node.type])

    @property
    def groups(self) -> list[Total]:
        """By module. A group includes those within it."""
        totals = self._totals(lambda node: [s.name for s in self.lineages.get(node.id, ())])
        outer = {b.name: a.name for x in set(self.lineages.values()) for a, b in pairwise(x)}
        # A scope of one node, of all of them, or of just what a scope within it has, tells nothing.
        inner = {(outer.get(t.name), len(t.nodes)) for t in totals}
        telling = (t for t in totals if t.name and (t.name, len(t.nodes)) not in inner)
        return [t for t in telling if 1 < len(t.nodes) < len(self.nodes)]

    def share(self, seconds: float) -> float:
        return seconds / (self.total_seconds or 1.0)

    @property
    def summary(self) -> str:
        return f"{time_text(self.total_seconds)} in {self.runtime}, by medians of {self.runs} runs"

    @property
    def sentences(self) -> list[str]:
        said = [
            f"{self.runtime} spends {time_text(self.total_seconds)} in nodes. Times are medians "
            f"of {self.runs} runs, of {time_text(self.run_seconds)} each with the timers on."
        ]
        if added := sum(each.added_seconds for each in self.nodes.values()):
            said.append(
                f"{time_text(added)} goes to steps that the runtime added, such as changes of "
                "memory format. Each counts with the node beside it."
            )
        if self.unassigned_seconds:
            said.append(f"{time_text(self.unassigned_seconds)} could be traced to no node.")
        return [*said, *self.notes]

    def lines(self, everything: bool = False) -> list[str]:
        most, total = None if everything else _MOST_LISTED, self.total_seconds or 1.0
        nodes = [(t.seconds, f"{t.node.label} ({t.node.type}): {t.remark}") for t in self.slowest]
        tables = {"Nodes": nodes}
        for title, totals in (("Operators", self.operators), ("Groups", self.groups)):
            tables[title] = [(t.seconds, f"{t.name} ({len(t.nodes):,})") for t in totals]
        lines = self.sentences
        for title, rows in tables.items():
            lines += ["", title] if rows else []
            lines += [f"{time_text(x):>10} {x / total:6.1%}  {name}" for x, name in rows[:most]]
        return lines

    def to_json(self) -> dict[str, Any]:
        def totals(rows: Iterable[Total]) -> dict[str, Any]:
            return {row.name: {"seconds": row.seconds, "nodes": len(row.nodes)} for row in rows}

        return {
            "runtime": self.runtime,
            "runs": self.runs,
            "total_seconds": self.total_seconds,
            "run_seconds": self.run_seconds,
            "unassigned_seconds": self.unassigned_seconds,
            "nodes": {
                name: {
                    "seconds": each.seconds,
                    "type": each.node.type,
                    "kernel": each.kernel or None,
                    "fused_into": each.fused_into,
                    "added_seconds": each.added_seconds,
                }
                for name, each in self.nodes.items()
            },
            "operators": totals(self.operators),
            "groups": totals(self.groups),
            "notes": list(self.notes),
        }

    def __repr__(self) -> str:
        return "\n".join(self.lines())

    def _totals(self, keys: Callable[[Node], Iterable[str]]) -> list[Total]:
        times: dict[str, list[NodeTime]] = defaultdict(list)
        for each in self.nodes.values():
            for key in keys(each.node):
                times[key].append(each)
        totals = [
            Total(name, sum(t.seconds for t in each), [t.node for t in each])
            for name, each in times.items()
        ]
        return sorted(totals, key=lambda total: -total.seconds)


def time_text(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.0f} µs"
