"""The Inspector's page of a node."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFileDialog

from opscope.app.editing.repairs import apply_repair
from opscope.app.panels.inspector.fields import attribute_editor
from opscope.app.panels.inspector.page import Page
from opscope.app.panels.inspector.provenance import add_metadata, add_provenance, origin_line
from opscope.app.panels.inspector.subject import Subject
from opscope.app.shell.window import Window
from opscope.app.widgets.basic import button, icon_button, label, spin_box, tooltip
from opscope.engine.dialects.base import AttributeSpec, PortSpec
from opscope.engine.editing.memory import AttachMemory
from opscope.engine.editing.names import RenameNode
from opscope.engine.editing.values import SetAttribute
from opscope.engine.feeds.files import read_array
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.primitives import MutableData

_LONGEST_HELP = 1200


class NodePage(Page):
    def __init__(self, window: Window, subject: Subject, order: Sequence[str] = ()) -> None:
        """`order` is that of the attributes on the page that this one replaces after an edit."""
        super().__init__(window, subject)
        self.order = list(order)
        assert subject.node is not None and subject.description is not None
        self._node = node = subject.node
        spec, topology = subject.spec, self.graph.topology
        heading = label(node.type, "heading")
        heading.setMinimumWidth(1)
        heading.setToolTip(tooltip(spec.help.strip()[:_LONGEST_HELP]) if spec and spec.help else "")
        version = label(f"{node.op.domain} version {node.op.version}".strip(), "muted")
        version.setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        self.wide(heading, version)
        name = self.field("name", node.name, self._rename)
        name.setPlaceholderText(node.label)
        self.row("Name", name)
        self._add_state()
        if node.outputs and node.outputs[0]:
            self.live(self._result, "Result", "")
        # A name such as /encoder/layer.2/Add has said it already.
        found = None if "/" in node.label else subject.provenance
        if found and (line := origin_line(found)):
            self.row("From", origin := label(line))
            origin.setObjectName("origin")
            origin.setMinimumWidth(1)
        self._add_attributes()
        self._add_primitive_controls()
        self.list_tensors("Inputs", _ports(spec.inputs if spec else (), node.inputs))
        self.list_tensors("Outputs", _ports(spec.outputs if spec else (), node.outputs))
        if subject.provenance:
            add_provenance(self, subject.provenance)
        self.list_nodes("Users", [self.graph.nodes[i] for i in topology.users.get(node.id, ())])
        if subject.provenance:
            add_metadata(self, subject.provenance)
        self.add_description()

    def _result(self) -> str:
        """The first output, since the outputs are listed further down."""
        name = self._node.outputs[0]
        size = self.size_in_run(name) or str(self.scope.layout(name) or "")
        return "\n".join(filter(None, (size, self.values_of(name))))

    def _add_state(self) -> None:
        state = self.scope.states.get(self._node.id)
        if self._node.id in self.scope.invalid and self.graph is self.scope.model.graph:
            self.text("Its layout is invalid. What shows here is the cached one.", "warning")
            settle = button("Recalculate", partial(self.document.settle, [self._node.id]), True)
            settle.setObjectName("recalculate")
            self.wide(settle)
        elif state and state.blocked_by is not None:
            self.row("Blocked by", self.node_link(self.graph.nodes[state.blocked_by]))
        for problem in self.subject.problems:
            self.text(problem.message, problem.severity)
            if problem.repair and self.editable:
                apply = partial(apply_repair, self.document, problem.repair)
                repair = button("Repair", apply, primary=True)
                repair.setToolTip(tooltip(problem.repair.title))
                self.wide(repair)

    def _add_attributes(self) -> None:
        node, spec = self._node, self.subject.spec
        known = {a.name: a for a in (spec.attributes if spec else ()) if "graph" not in a.kind}
        others = [AttributeSpec(name, "") for name in node.attributes if name not in known]
        rows = sorted([*known.values(), *others], key=lambda a: a.name not in node.attributes)
        self.order += [row.name for row in rows if row.name not in self.order]
        rows.sort(key=lambda row: self.order.index(row.name))
        if rows or node.subgraphs:
            self.section("Attributes")
        for attribute in rows:
            value, commit = node.attributes.get(attribute.name), partial(self._set, attribute.name)
            if value is None and "tensor" in attribute.kind:
                continue
            editor = attribute_editor(attribute, value, commit)
            editor.setEnabled(self.editable)
            editor.setToolTip(tooltip(attribute.help) if attribute.help else "")
            reset = icon_button("restore", "Back to the default", partial(commit, None))
            policy = reset.sizePolicy()
            policy.setRetainSizeWhenHidden(True)
            reset.setSizePolicy(policy)
            self.row(attribute.name, editor, reset, tip=attribute.help)
            reset.setVisible(self.editable and value is not None and not attribute.required)
        for key, graph in node.subgraphs.items():
            self.row(key, f"a subgraph of {len(graph.nodes):,} nodes")

    def _add_primitive_controls(self) -> None:
        binding, runner = self.scope.binder.try_bind(self._node), self.main.runner
        if binding and isinstance(binding.op, MutableData) and self.editable:
            self.section("Buffer")
            reset = button("Reset", runner.reset_state)
            reset.setObjectName("reset")
            reset.setToolTip("Fill every mutable buffer again")
            attach = button("Attach array…", self._attach)
            attach.setObjectName("attach")
            self.wide(attach, reset)
        elif binding and binding.op.limits_batch:
            self.section("Dynamic batch")
            current, change = runner.batch_limit, runner.set_batch_limit
            limit = spin_box("batch_limit", current, 2**30, "all items", change)
            self.row("Limit", limit, tip="Later items keep their old contents.")

    def _set(self, name: str, value: Any) -> None:
        node = self._node.label
        self.edit(lambda: SetAttribute(node, name, value))

    def _rename(self, new: str) -> None:
        node = self._node.label
        self.edit(lambda: RenameNode(node, new.strip()))

    def _attach(self) -> None:
        node = self._node.label
        name, _ = QFileDialog.getOpenFileName(self.main, "Attach an array", "", "Arrays (*.npy)")
        if name:
            self.edit(lambda: AttachMemory(node, Tensor.of(read_array(Path(name)))))


def _ports(specs: Sequence[PortSpec], names: Sequence[str]) -> Iterator[tuple[str, str]]:
    captions = (spec.name for spec in specs if not spec.variadic)
    numbered = itertools.chain(captions, itertools.repeat(""))
    for slot, (caption, name) in enumerate(zip(numbered, names, strict=False)):
        yield caption or str(slot), name
