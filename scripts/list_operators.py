"""Writes docs/operators.md from the tables that bind ONNX and TensorFlow Lite operators."""

from __future__ import annotations

from collections import defaultdict
from itertools import groupby
from pathlib import Path

import onnx

from opscope.engine.dialects.onnx.bodies import has_body
from opscope.engine.dialects.onnx.specs import schema_of, standard_spec
from opscope.engine.dialects.onnx.table import BINDINGS, find, load_every_family
from opscope.engine.dialects.tflite import DIALECT as TFLITE
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import OpKey

_OLDEST_OPSET = 7
_INTRODUCTION = """\
# Operators

Will your model run? `opscope inspect MODEL` warns of each operator that Opscope does not know. To look one up,
use the lists below: [ONNX's](#aionnx), then [TensorFlow Lite's](#tensorflow-lite). `scripts/list_operators.py`
writes them from the source. For OpenVINO, see [File formats](formats.md#openvino-ir).

An **opset** is a version of ONNX's operators. Each operator has the meaning that it had in the file's opset,
from {oldest} to {newest}. Older files open, draw and save.

## How a node runs

The first of these that applies is used.

| Way | What happens |
|---|---|
| The model's function | The debugger steps into it, as it does into If, Loop, Scan and SequenceMap. A function that calls itself is an error |
| Native | Opscope works out the sizes and computes the values itself |
| Function body | The nodes that the standard defines the operator by run natively, as one step |
| Fallback | ONNX's slow `onnx.reference` runs that node alone, which is marked. `--no-fallback` and `fallback=False` forbid it |
| Not implemented | The run stops at the node and keeps what came before. Supply the node's outputs to go on |

## Values

| Value | In Python |
|---|---|
| Tensor, dense or sparse | A dense `numpy` array; `ml_dtypes` has the narrow types |
| Strings | An array of `str` objects |
| Sequence | A list |
| Map | A dict |
| Empty optional | `None` |

Random operators draw the same numbers in every run. The numbers differ between nodes, between a
loop's iterations, and from those of other runtimes. RegexFullMatch and Tokenizer use Python's `re`,
so a pattern with RE2's `\\p{{...}}` or `[[:alpha:]]` classes is refused. StringNormalizer ignores
`locale`. [References](references.md) lists the cases in which the standard and the runtimes disagree.

## Conformance

`tests/conformance` runs ONNX's node tests without the fallback, at their own tolerances, both node
by node and compiled. It checks each inferred layout against the real output. Of the 1,575 that are not
`_expanded`, 1,571 pass. `test_node_cases.py` lists each failure with its reason.

The 653 `_expanded` tests spell an operator out in simpler ones, and 631 pass node by node. Eighteen more
pass when optimised: they expect a log-softmax so close to 0 that the sum which they spell out rounds it
away. ONNX's own reference evaluator fails those eighteen. Three more expect particular random numbers, and
one expects numpy's own float16 rounding in Softmax.

To try some of them:

```sh
.venv/bin/python -m tests.conformance.node_cases 'resize|gridsample'
```
"""  # noqa: E501


def _way(key: OpKey) -> str:
    """Empty if that opset has no such operator."""
    if standard_spec(key) is None:
        return ""
    if find(key):
        return "Native"
    return "Function body" if has_body(schema_of(key)) else "Fallback, or not implemented"


def _rows(domain: str, name: str, versions: range) -> list[str]:
    rows = []
    for way, group in groupby(versions, lambda version: _way(OpKey("onnx", domain, name, version))):
        first, *rest = group
        if way:
            rows.append(f"| {name} | {first}{f' to {rest[-1]}' if rest else ''} | {way} |")
    return rows


def page() -> str:
    names: dict[str, set[str]] = defaultdict(set)
    newest: dict[str, int] = defaultdict(lambda: 1)
    load_every_family()
    for domain, name in BINDINGS:
        names[domain].add(name)
    for schema in onnx.defs.get_all_schemas():
        names[schema.domain].add(schema.name)
        newest[schema.domain] = max(newest[schema.domain], schema.since_version)
    lines = [_INTRODUCTION.format(oldest=_OLDEST_OPSET, newest=newest[""])]
    for domain in sorted(names):
        versions = range(1 if domain else _OLDEST_OPSET, newest[domain] + 1)
        lines += [f"## {domain or 'ai.onnx'}\n", "| Operator | Opsets | Runs as |", "|---|---|---|"]
        lines += [row for name in sorted(names[domain]) for row in _rows(domain, name, versions)]
        lines.append("")
    return "\n".join([*lines, *_tflite()])


def _tflite() -> list[str]:
    model = Model(Graph(), "tflite")
    specs = [TFLITE.spec(key) for key in TFLITE.operators(model)]
    return [
        "## TensorFlow Lite\n",
        "All of these run natively. [Their own page](tflite.md) gives the types and the limits.\n",
        "| Operator | Options |",
        "|---|---|",
        *(
            f"| {spec.key.type} | {', '.join(option.name for option in spec.attributes)} |"
            for spec in filter(None, specs)
        ),
        "",
    ]


if __name__ == "__main__":
    (Path(__file__).parents[1] / "docs/operators.md").write_text(page(), encoding="utf-8")
