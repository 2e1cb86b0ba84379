"""What a runtime says about itself, and what it is asked and answers in the child process.

A runtime is one module that ends in a `Runtime`, and one line in `registry.py`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from opscope.engine.errors import OpscopeError

LEVELS = ("disabled", "basic", "extended", "all")


class ProviderError(OpscopeError):
    """The provider that was asked for is not there, or would do none of the work."""


class Request(NamedTuple):
    """An empty `provider` or `level` is the runtime's default. `folder` is for scratch files."""

    model: Path
    folder: Path
    feeds: Mapping[str, Any]
    provider: str = ""
    level: str = ""
    exposed: Sequence[str] = ()  # tensors to give as well as the outputs
    without: Sequence[str] = ()  # keys of `Runtime.lossy_rewrites` to turn off
    runs: int = 1  # to time
    signature: str = ""  # the graph to start at, in a file that has several


class Kernel(NamedTuple):
    """One step of the runtime's own graph, with its time in each run.

    `sources` are texts that hold the names of the nodes it was made from, and `computes` tensors of
    the file that it stands for. `reads` and `writes` are its edges in the runtime's graph.
    """

    name: str
    type: str
    seconds: Sequence[float]
    sources: Sequence[str] = ()
    computes: Sequence[str] = ()
    reads: Sequence[str] = ()
    writes: Sequence[str] = ()


class Answer(NamedTuple):
    """`precision` names a type narrower than float32 that it chose to compute in."""

    version: str
    provider: str
    precision: str = ""
    notes: Sequence[str] = ()
    tensors: Mapping[str, Any] = {}
    kernels: Sequence[Kernel] = ()
    run_seconds: Sequence[float] = ()


@dataclass(frozen=True, eq=False)
class Runtime:
    """`run` and `profile` are called in the child, and import the runtime there.

    They raise `ProviderError`; any other exception is the runtime's refusal of the model. Which
    files it loads as they are is for each `Format` to say, by this `name`.
    """

    name: str  # as in `--against NAME`
    title: str
    module: str  # to import
    package: str  # to install
    levels: tuple[str, ...]  # those of `LEVELS` that it has; the last is its default
    run: Callable[[Request], Answer]
    profile: Callable[[Request], Answer] | None = None
    # Optimisations that are known to change results, each with the end of "it ...".
    lossy_rewrites: Mapping[str, str] = field(default_factory=dict)
    # Whether its kernels stay the same with every tensor exposed, so that each can be checked.
    exposes_as_deployed: bool = False
