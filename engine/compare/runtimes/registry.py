"""Every runtime. Importing this imports none of them."""

from __future__ import annotations

from dataclasses import dataclass

from opscope.engine.compare.runtimes import lite_rt, onnx_runtime, open_vino
from opscope.engine.compare.runtimes.record import Runtime
from opscope.engine.errors import OpscopeError

RUNTIMES = {
    runtime.name: runtime
    for runtime in (
        onnx_runtime.RUNTIME,
        open_vino.RUNTIME,
        lite_rt.RUNTIME,
    )
}


@dataclass(frozen=True)
class Deployment:
    """A runtime as someone ships it. An empty `provider` or `level` is the runtime's default."""

    name: str
    provider: str = ""
    level: str = ""

    def __post_init__(self) -> None:
        if self.name not in RUNTIMES:
            raise OpscopeError(f"'{self.name}' is none of the runtimes: {', '.join(RUNTIMES)}")
        if self.level and self.level not in (levels := self.runtime.levels):
            title = self.runtime.title
            raise OpscopeError(f"{title} has no level '{self.level}', only {', '.join(levels)}")

    @property
    def runtime(self) -> Runtime:
        return RUNTIMES[self.name]

    @property
    def levels(self) -> tuple[str, ...]:
        """The runtime's, from the lowest up to the one in use."""
        levels = self.runtime.levels
        return levels[: levels.index(self.level) + 1] if self.level else levels

    @property
    def title(self) -> str:
        level = f"at level '{self.level}'" if self.level else "at its defaults"
        return f"{self.runtime.title} {level}"


def deployment_of(
    against: str | None, provider: str | None, level: str | None
) -> Deployment | None:
    if against is None and (provider or level):
        raise OpscopeError("--provider and --level need --against")
    if against is None:
        return None
    return Deployment(against.lower(), (provider or "").strip(), (level or "").lower())
