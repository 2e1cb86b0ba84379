"""What a comparison concludes: the outputs first, then the cause, then the evidence."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from opscope.engine.compare.difference import Difference
from opscope.engine.compare.outputs import OutputCheck
from opscope.engine.compare.provenance import Provenance, provenance_of, provenance_sentences
from opscope.engine.compare.structure import Change
from opscope.engine.compare.tolerance import QUANTISED, Tolerance, is_above_rounding
from opscope.engine.errors import OpscopeError
from opscope.engine.graph.node import Node
from opscope.engine.provenance.scopes import Lineage
from opscope.engine.runtime.export import save_arrays

_MOST_NAMED = 4
_FEW_CHANGES = 8  # more come from a conversion, and most of those are harmless


class Finding(NamedTuple):
    """A sentence, with the nodes that it blames and the tensor that shows it, if any.

    `among` has the nodes that hold the cause, where they are too many to blame.
    """

    text: str = ""
    nodes: tuple[Node, ...] = ()
    tensor: str | None = None
    among: tuple[Node, ...] = ()


@dataclass(frozen=True, repr=False)
class Verdict:
    """Plain data that any thread may read. `docs/python.md` lists the public members.

    `findings` are faults that the reference found by itself, and `located` is what the tensors
    tell of the cause. `notes` say what was checked, and what was not.
    """

    reference: str
    tolerance: Tolerance
    outputs: Sequence[OutputCheck]
    interface: list[str]
    located: Finding
    differences: Sequence[Difference]
    findings: Sequence[Finding] = ()
    notes: Sequence[str] = ()
    unmatched: Sequence[str] = ()
    unmatched_in_reference: Sequence[str] = ()
    changes: Sequence[Change] = ()
    stopped: str = ""
    runs: int = 1
    lineages: Mapping[int, Lineage] = field(default_factory=dict)
    arrays: Mapping[str, Any] | None = None

    @property
    def outputs_agree(self) -> bool | None:
        """None if no output could be compared, or if the run stopped before they differed."""
        if not all(check.agrees(self.tolerance) for check in self.outputs):
            return False
        return True if self.outputs and not self.stopped else None

    @property
    def blamed(self) -> Finding:
        """Where the cause comes from."""
        return next((found for found in self.findings if found.nodes), self.located)

    @property
    def cause(self) -> list[str]:
        return list(dict.fromkeys(node.label for node in self.blamed.nodes))

    def provenance(self, node: Node) -> Provenance:
        return provenance_of(node, self.lineages)

    @property
    def has_modules(self) -> bool:
        return any(lineage and lineage[-1].name for lineage in self.lineages.values())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the feeds and the modules' outputs as an `.npz`, to compare with in the window."""
        if self.arrays is None:
            raise OpscopeError(
                "only a comparison with a PyTorch module or with arrays can be saved"
            )
        if Path(path).suffix.lower() != ".npz":
            raise OpscopeError(f"the name must end in .npz, unlike '{Path(path).name}'")
        save_arrays(Path(path), self.arrays.items())

    @property
    def first_difference(self) -> str | None:
        return next((d.tensor for d in self.differences if d.is_over(self.tolerance)), None)

    def differs(self, outputs_only: bool = False) -> bool:
        """Whether there is a finding about the model, which is exit status 1."""
        inside = not outputs_only and self.first_difference is not None
        outside = self.outputs_agree is False or self.interface or self.findings
        return bool(inside or outside or self.stopped)

    def finding(self, found: Difference) -> str:
        """The word for a tensor's row."""
        is_cause = found.tensor == self.blamed.tensor
        return "cause" if is_cause else found.finding(self.tolerance)

    @property
    def culprits(self) -> list[Difference]:
        """The cause first, then by their effect on the outputs, then by their own error."""

        def weight(found: Difference) -> tuple[bool, float, float]:
            own = found.own.overall if found.own else 0.0
            return found.tensor == self.blamed.tensor, found.effect or 0.0, own

        listed = (d for d in self.differences if self.finding(d) in ("cause", "culprit"))
        return sorted(listed, key=weight, reverse=True)

    @property
    def ranking(self) -> list[Difference]:
        """The culprits. Every quantised layer adds an error, so those follow, by their own."""
        culprits = self.culprits
        named = {found.tensor for found in culprits}
        layers = [
            (found.own.overall, found)
            for found in self.differences
            if found.precision == QUANTISED and found.tensor not in named
            if found.own and is_above_rounding(found.own, "float32")
        ]
        return culprits + [found for _, found in sorted(layers, key=lambda x: -x[0])]

    @property
    def headline(self) -> str:
        """The answer, in one sentence."""
        if self.outputs_agree is None:
            why = "the comparison is incomplete" if self.stopped else "none was compared"
            return f"Cannot tell whether the outputs agree with {self.reference}: {why}."
        wrong = [check for check in self.outputs if not check.agrees(self.tolerance)]
        tops = sorted((c.top for c in self.outputs if c.top), key=lambda top: not top.changed)
        worst = max(
            wrong or self.outputs,
            key=lambda c: (bool(c.top and c.top.changed), c.errors.nonfinite, c.errors.relative),
        )
        details = [*map(str, tops[:1])]
        if wrong or not worst.errors.is_zero:
            details.append(worst.describe(self.tolerance))
        else:
            details.insert(0, "they are identical")
        if wrong:
            names = {check.name for check in wrong}, {check.name for check in self.outputs}
            share = "The" if names[0] == names[1] else f"{len(names[0])} of {len(names[1])}"
            answer = f"{share} outputs differ from {self.reference}"
        elif self.interface:
            answer = f"The interface differs from {self.reference}, though the values agree"
        elif self.findings:
            return self.findings[0].text
        else:
            answer = f"The outputs agree with {self.reference}"
        return f"{answer}: {', and '.join(details)}."

    @property
    def coverage(self) -> str:
        over = sum(found.is_over(self.tolerance) for found in self.differences)
        compared = f"{len(self.differences):,} tensors compared"
        if over:
            text = f"{over:,} of {compared} differ. The first is '{self.first_difference}'."
        elif not self.differences:
            text = "No tensor was compared."
        elif self.differs() or self.cause or self.tolerated_change:
            text = f"None of the {compared} is over tolerance."
        else:
            text = f"No difference in {compared}."
        here, there = len(self.unmatched), len(self.unmatched_in_reference)
        if here or there:
            text += f" Without a twin: {here:,} here and {there:,} in the reference."
        return text

    @property
    def changed_at_cause(self) -> str:
        """What the structural diff has there. A missing node's error shows at the next one."""
        nodes = self.blamed.nodes
        if not nodes or len(self.changes) > _FEW_CHANGES:
            return ""
        ids, read = {node.id for node in nodes}, {name for node in nodes for name in node.inputs}
        near: set[int | None] = {d.node.id for d in self.differences if d.tensor in read}
        near = ids | (near or {None})  # None is the model's input
        told = [
            f"'{change.node}', {change.detail}"
            if change.kind in ("added", "removed") or len(ids) > 1
            else change.detail
            for change in self.changes
            if change.node_id in (near if change.kind == "removed" else ids)
        ]
        return f"Changed there: {'; '.join(told)}." if told else ""

    @property
    def tolerated_change(self) -> str:
        """Coarse numbers allow so much that an edited weight can pass for their rounding."""
        if self.blamed.nodes or len(self.changes) > _FEW_CHANGES:
            return ""
        edited = {c.node_id: c for c in self.changes if c.kind in ("weight", "attribute", "type")}
        felt = [
            (found.own.relative, found.node)
            for found in self.differences
            if found.node.id in edited and found.own and is_above_rounding(found.own, "float32")
        ]
        if not felt:
            return ""
        error, node = max(felt, key=lambda each: each[0])
        return (
            f"{node.type} '{node.label}' has changed ({edited[node.id].detail}), which moves its "
            f"result by up to {100 * error:.2g}% of its largest value."
        )

    @property
    def sentences(self) -> list[str]:
        """The whole verdict in words."""
        interface = [f"Interface: {change}." for change in self.interface[:_MOST_NAMED]]
        if (more := len(self.interface) - _MOST_NAMED) > 0:
            interface.append(f"Interface: {more} more changes.")
        said = [
            self.headline,
            *interface,
            *(found.text for found in self.findings),
            self.located.text if self.blamed is self.located else "",
            self.changed_at_cause or self.tolerated_change,
            *provenance_sentences(self.blamed.nodes or self.blamed.among, self.lineages),
            self.stopped and f"The comparison stopped at {self.stopped}.",
            self.coverage,
            *self.notes,
        ]
        return list(dict.fromkeys(filter(None, said)))

    def to_json(self) -> dict[str, Any]:
        return {
            "verdict": self.sentences,
            "outputs_agree": self.outputs_agree,
            "interface": self.interface,
            "cause": self.cause,
            "cause_nodes": [
                {"node": node.label, **self.provenance(node).to_json()}
                for node in self.blamed.nodes
            ],
            "first_difference": self.first_difference,
            "reference": self.reference,
            "runs": self.runs,
            "stopped": self.stopped or None,
            "outputs": [check.to_json(self.tolerance) for check in self.outputs],
            "culprits": [found.tensor for found in self.culprits],
            "ranking": [found.tensor for found in self.ranking],
            "tensors": {
                d.tensor: d.to_json(self.tolerance) | self.provenance(d.node).to_json()
                for d in self.differences
            },
            "unmatched": list(self.unmatched),
            "unmatched_in_reference": list(self.unmatched_in_reference),
            "changes": [change.to_json() for change in self.changes],
        }

    def __repr__(self) -> str:
        return "\n".join(self.sentences)
