"""The kinds of operation. Call one through `ops.evaluate`, which does what their flags ask for."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

from opscope.engine.graph.dims import Dim
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.stored import Value
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core.traits import Coding, Role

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
    # Narrow floats arrive as float32, and results are rounded to the first operand's type, or
    # side outputs to their `result_types`.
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
    # How many of its leading results the calls that it `replays` give again.
    replayed_results: ClassVar[int] = 1
    # The calls that it `replays` also read operands that are not float32.
    replays_any_type: ClassVar[bool] = False
    # What each operand is to it. The last role serves all later operands. Ask through `role`.
    roles: ClassVar[tuple[Role, ...]] = ()

    def infer(self, *args: Any, **kwargs: Any) -> Fact | tuple[Fact, ...]:
        raise NotImplementedError

    def run(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def multiply_adds(self, *args: Any, **kwargs: Any) -> Dim:
        """Given `infer`'s arguments: those of the textbook algorithm. Ask through `core.cost`.

        Products, convolutions, recurrences and attention count; elementwise work does not.
        """
        return 0

    def is_repeatable(self, operands: Sequence[Fact | None]) -> bool:
        """Whether it is `pure`, at least with these operands."""
        return self.pure

    @property
    def wrapped(self) -> Op | None:
        """The operation that this one adapts, whose traits it has unless it declares its own."""
        return None

    @property
    def kind(self) -> str:
        """One word for all forms of an idea: "conv" may be grouped, fused or quantised.

        By default it is the `function` of an elementwise operation, or else the class's name.
        It is empty if the operation stands for many different operators.
        """
        if self.wrapped:
            return self.wrapped.kind
        name = getattr(self, "function", None)
        return name.replace("_", "") if isinstance(name, str) else type(self).__name__.lower()

    @property
    def moves_data(self) -> bool:
        """Whether its results are only elements of its data operands, and padding."""
        return bool(self.wrapped and self.wrapped.moves_data)

    @property
    def only_copies(self) -> bool:
        """Whether it moves data, or else overwrites some of one data operand with another."""
        return self.moves_data

    @property
    def keeps_scale(self) -> bool:
        """Whether, given codes as its data, it gives codes with the same scale and zero point."""
        return self.wrapped.keeps_scale if self.wrapped else self.moves_data

    @property
    def codings(self) -> tuple[Coding, ...]:
        """Which of its operands and results are codes, and where their scales are."""
        return self.wrapped.codings if self.wrapped else ()

    @property
    def is_quantised(self) -> bool:
        """Whether it makes or reads codes, so that its results are only as fine as those."""
        inherited = self.wrapped is not None and self.wrapped.is_quantised
        return inherited or bool(self.codings) or self.family == "quantisation"

    def role(self, slot: int) -> Role:
        for coding in self.codings:
            if slot in (coding.scale, coding.zero_point):
                return "scale" if slot == coding.scale else "zero point"
        if self.roles:
            return self.roles[min(slot, len(self.roles) - 1)]
        return self.wrapped.role(slot) if self.wrapped else "data"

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
        """The mutable buffer that takes its first output when the run ends.

        If it also reads a buffer, what is stored is one more result, after the node's outputs.
        """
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
    """An operation made of others, as the executors see it. To write one, subclass `Derived`.

    `expand(apply, *operands)` is its rule, its run, its export and its count of multiply-adds.
    """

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
