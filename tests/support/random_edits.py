"""Edits chosen at random, of every kind, sensible or not."""

import numpy as np

from opscope.engine import OpscopeError
from opscope.engine.editing.scopes import all_scopes

_OPERATORS = ("Relu", "Neg", "Abs", "Tanh", "Add", "Mul", "Max", "Transpose", "Softmax", "Flatten",
              "LeakyRelu", "Identity", "MatMul", "Concat", "Shape", "Not", "ReduceSum")  # fmt: skip
_ATTRIBUTES = {
    "alpha": 0.25,
    "axis": 0,
    "transB": 0,
    "slope": 2.0,
    "keepdims": 0,
    "strides": [2, 2],
}


def edit_at_random(ws, chance):
    """Makes exactly one edit."""
    while True:
        try:
            return _try_one(ws, chance)
        except OpscopeError:
            continue


def _try_one(ws, chance):
    scope = chance.choice(list(all_scopes(ws._session.model)))
    graph, where = scope.graph, scope.name

    def one_of(names):
        return chance.choice(list(names) or ["nothing"])

    def tensor():
        return one_of(
            [*graph.inputs, *graph.constants, *graph.topology.producer, *graph.free_names]
        )

    node, constant = one_of(n.label for n in graph.nodes.values()), one_of(graph.constants)
    operator, name = one_of(_OPERATORS), f"n{chance.randrange(10**6)}"
    attribute = one_of(_ATTRIBUTES)
    dims = [chance.choice([1, 2, 3]) for _ in range(chance.randrange(3))]
    edits = (
        lambda: ws.add_node(operator, [tensor() for _ in range(chance.randint(1, 2))], graph=where),
        lambda: ws.insert_node(operator, tensor(), graph=where),
        lambda: ws.insert_node(operator, tensor(), node),
        lambda: ws.delete_nodes(node),
        lambda: ws.bypass_nodes(node),
        lambda: ws.duplicate_nodes(node),
        lambda: ws.paste(ws.copy([node, one_of(ws.nodes)]), where),
        lambda: ws.rename_node(node, name),
        lambda: ws.rename_tensor(tensor(), name, where),
        lambda: ws.change_type(node, operator),
        lambda: ws.set_attribute(node, attribute, chance.choice([_ATTRIBUTES[attribute], None])),
        lambda: ws.connect(tensor(), node, chance.randrange(2)),
        lambda: ws.disconnect(node, chance.randrange(3)),
        lambda: ws.add_constant(name, np.ones(dims, np.float32), node, chance.randrange(3)),
        lambda: ws.set_tensor(
            constant, np.full(ws.constant(constant, where).shape, 2).tolist(), where
        ),
        lambda: ws.fill_tensor(constant, one_of(["zero", "one", "xavier"]), where),
        lambda: ws.cast_tensor(constant, one_of(["float32", "float64", "int64"]), where),
        lambda: ws.reshape_tensor(constant, dims, where),
        lambda: ws.unshare_tensor(constant, node),
        lambda: ws.add_input(name, dims),
        lambda: ws.make_input(tensor(), where),
        lambda: ws.remove_input(one_of(graph.inputs), where),
        lambda: ws.set_input_shape(one_of(ws.inputs), [one_of([1, 2, "n", None]), *dims]),
        lambda: ws.set_input_type(one_of(ws.inputs), one_of(["float32", "int64", "bool"])),
        lambda: ws.add_output(tensor(), where),
        lambda: ws.replace_output(one_of(graph.outputs), tensor(), where),
        lambda: ws.remove_output(one_of(graph.outputs), where),
        lambda: ws.extract([tensor()][: chance.randrange(2)], [tensor()], where),
        lambda: ws.remove_unused(),
    )
    return chance.choice(edits)()
