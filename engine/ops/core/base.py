"""The kinds of operation. Call one through `ops.evaluate`, which does what their flags ask for."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

from opscope.engine.graph.fact import Fact
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.stored import Value
from opscope.engine.graph.tensor import Tensor

Family = Literal[
    "convolution", "matrix", "activation", "pooling", "normalisation", "arithmetic", "reduction",
    "shape", "attention", "recurrent", "quantisation", "control", "primitive", "other",
]  # fmt: skip


@dataclass(frozen=True, eq=False)  # so that a subclass with `eq=False` compares by identity
class Op:
    """A frozen dataclass whose fields are its settings.

    `infer(*facts)` and `run(ctx, *values)` take one argument for each operand, None for one that
    is left out, and return one result or a tuple of them. Both raise `GraphError` for a provable
    fault and `UnsupportedError` for a valid case that is not implemented. `run` never writes to
    an operand, and checks every size before a kernel sees it.
    """

    # What sort of work it does, which also colours its card.
    family: ClassVar[Family] = "other"
    # Narrow floats arrive as float32, and results are rounded to the first operand's type.
    widens: ClassVar[bool] = True
    # `Stored` operands arrive as they are; otherwise they are converted to plain arrays.
    takes_stored: ClassVar[bool] = False
    # `run` only moves or adds up elements, so it also works on arrays of symbolic sizes.
    symbolic: ClassVar[bool] = False
    # The result depends on nothing but the operands.
    pure: ClassVar[bool] = True
    # The result depends on the operands' shapes and not on their values.
    reads_sizes_only: ClassVar[bool] = False
    # It honours `ctx.batch_limit`, keeping later items from `ctx.previous`.
    limits_batch: ClassVar[bool] = False

    def infer(self, *args: Any, **kwargs: Any) -> Fact | tuple[Fact, ...]:
        raise NotImplementedError

    def run(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def replays(self, *args: Any, **kwargs: Any) -> bool:
        """Given `run`'s arguments: whether it does all its work through `ctx.launch`.

        Repeating those calls then repeats it. The values are contiguous float32 tensors, plain or
        in a format that the kernels read, or else constants.
        """
        return False

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        """The leading outputs' types when `infer` is undecidable. Override unless it is this."""
        return (facts[0].dtype,) if facts and facts[0] is not None else ()

    @property
    def reads_state(self) -> str | None:
        """The mutable buffer whose contents it gets as `ctx.previous` (None before any write)."""
        return None

    @property
    def writes_state(self) -> str | None:
        """The mutable buffer that takes its first output when the run ends."""
        return None


@dataclass(frozen=True)
class Constant(Op):
    tensor: Tensor

    def infer(self) -> Fact:
        return Fact.of_tensor(self.tensor)

    def run(self, ctx: Any) -> Value:
        return self.tensor.array


class Apply(Protocol):
    """Infers, runs or exports one operation. It gives a tuple only if `outputs` is above 1.

    Operands are the composite's own, earlier results, None, or `Tensor` literals. The first two
    have `shape`, `ndim` and `dtype`, and are otherwise opaque.
    """

    def __call__(self, op: Op, *operands: Any, outputs: int = 1) -> Any: ...


@dataclass(frozen=True)
class Composite(Op):
    """An operation made of others. `expand(apply, *operands)` is its rule, run and export."""

    takes_stored: ClassVar[bool] = True

    def expand(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError


class Call(NamedTuple):
    """A request to run a subgraph. `title` says which: "then_branch", "body, iteration 3"."""

    graph: Graph
    inputs: Sequence[Value]
    title: str


class InferGraph(Protocol):
    """The facts of a subgraph's outputs. Raises `GraphError` if one of its nodes is at fault."""

    def __call__(self, graph: Graph, inputs: Sequence[Fact]) -> list[Fact]: ...


Calls = Generator[Call, list[Any], Sequence[Value]]


@dataclass(frozen=True)
class ControlOp(Op):
    """An operation that runs subgraphs.

    Its rule is `infer(infer_graph, *facts)`. In place of `run` it has `calls(ctx, *values)`, a
    generator that yields each `Call`, is sent that subgraph's outputs and returns its own. The
    debugger drives it, which is how it steps into a loop.
    """

    widens: ClassVar[bool] = False

    def calls(self, *args: Any, **kwargs: Any) -> Calls:
        raise NotImplementedError
