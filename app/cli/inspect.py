"""`opscope inspect`."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from opscope.app.cli.options import (
    FINDING,
    JsonOption,
    ModelArgument,
    ShapeOption,
    SignatureOption,
    open_session,
    printable,
)

if TYPE_CHECKING:
    from opscope.engine.session import Snapshot

_WIDEST_NAME = 48
_Strict = Annotated[bool, typer.Option("--strict", help="Exit with 1 on warnings too.")]


def command(
    model: ModelArgument,
    shape: ShapeOption = None,
    as_json: JsonOption = False,
    strict: _Strict = False,
    signature: SignatureOption = None,
) -> None:
    """List a model's nodes, layouts and problems."""
    snapshot = open_session(model, shape, signature).snapshot
    if as_json:
        print(json.dumps(_report(snapshot), indent=1))
    else:
        print("\n".join(map(printable, _lines(snapshot))))
    for failure in snapshot.analysis.failures.values():
        raise failure
    if any(strict or problem.severity == "error" for problem in snapshot.problems):
        raise typer.Exit(FINDING)


def _report(snapshot: Snapshot) -> dict[str, Any]:
    from opscope.engine.provenance.modules import modules_of
    from opscope.engine.provenance.source import source_of

    graph, facts = snapshot.model.graph, snapshot.analysis.facts
    modules = modules_of(graph)
    return {
        "inputs": list(graph.required_inputs),
        "outputs": list(graph.outputs),
        "nodes": [
            {"name": n.label, "type": n.type, "inputs": n.inputs, "outputs": n.outputs}
            | {"module": modules.name(n), "source": dict(source_of(n) or {}) or None}
            for n in graph.nodes.values()
        ],
        "tensors": {name: fact.layout.to_json() for name, fact in facts.items()},
        "problems": [problem.to_json() for problem in snapshot.problems],
    }


def _lines(snapshot: Snapshot) -> list[str]:
    graph, layout = snapshot.model.graph, snapshot.analysis.layout
    nodes = graph.sorted_nodes()
    lines = [f"input   {name}  {layout(name)}" for name in graph.required_inputs]
    lines += [f"output  {name}  {layout(name) or 'not produced'}" for name in graph.outputs]
    name_width = min(_WIDEST_NAME, max((len(node.label) for node in nodes), default=0))
    type_width = max((len(node.type) for node in nodes), default=0)
    lines.append("")
    for node in nodes:
        layouts = "; ".join(str(layout(name)) for name in node.outputs if name)
        lines.append(f"{node.label:{name_width}}  {node.type:{type_width}}  {layouts}")
    lines += ["", f"{len(nodes)} nodes, {len(snapshot.problems)} problems"]
    for problem in snapshot.problems:
        lines.append(f"{problem.severity}: {problem.message}")
        if problem.causes:
            lines.append(f"  caused by: {', '.join(problem.marked_causes)}")
        if problem.repair:
            lines.append(f"  repair: {problem.repair.title}")
    return lines
