"""Other runtimes in the menus: a provider or a level, profiling, and reducing a failing model."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PySide6.QtWidgets import QFileDialog

from opscope.app.comparing import choices
from opscope.app.comparing.comparer import Comparer
from opscope.app.debugging.profiler import TITLES, Deployments, Profiler
from opscope.app.document import Message
from opscope.app.editing.prompt import Field, Prompt
from opscope.app.jobs import Job
from opscope.app.shell.command import Command
from opscope.app.shell.window import Window
from opscope.engine.compare.runtimes.record import LEVELS
from opscope.engine.compare.runtimes.registry import RUNTIMES, Deployment
from opscope.engine.errors import OpscopeError
from opscope.engine.formats.registry import EXPORT_FORMAT, format_of

if TYPE_CHECKING:
    from opscope.engine.reduce import Reduction

_DEFAULT = "default"
_RUNTIMES = {runtime.title: name for name, runtime in RUNTIMES.items()}
_DIFFERENCES = {f"differs from {title}": name for title, name in _RUNTIMES.items()}
_CONDITIONS = {"gives NaN or Inf": "nonfinite", "gives all zeros": "zeros"}
_ABOVE, _COMMAND = "passes a limit", "fails a command"


class _Asker:
    def __init__(self, window: Window) -> None:
        self._window, self._document = window, window.document
        self._deployments = window.shared(Deployments)
        self._last = next(iter(RUNTIMES))
        self._prompt = Prompt(window.canvas)
        window.centre_column.insertWidget(1, self._prompt)
        self._document.opened.connect(self._prompt.dismiss)

    def ask_deployment(self) -> None:
        last = self._deployments[self._last]
        fields = [
            Field("Runtime", last.runtime.title, list(_RUNTIMES)),
            Field("Provider or device", last.provider or "CPU"),
            Field("Level", last.level or _DEFAULT, (_DEFAULT, *LEVELS)),
        ]
        self._prompt.ask("Compare", fields, self._compare)

    def ask_failure(self) -> None:
        ways = [*_DIFFERENCES, *_CONDITIONS, _ABOVE, _COMMAND]
        has_nan = self._document.marks.nonfinite
        likely = next(iter(_CONDITIONS)) if has_nan else ways[list(RUNTIMES).index(self._last)]
        fields = [Field("The model", likely, ways), Field("Limit, or command with {}")]
        self._prompt.ask("Reduce…", fields, self._reduce)

    def _compare(self, title: str, provider: str, level: str) -> None:
        try:
            chosen = Deployment(_RUNTIMES[title], provider.strip(), level.removeprefix(_DEFAULT))
        except OpscopeError as error:
            return self._document.report(error)
        self._last, self._deployments[chosen.name] = chosen.name, chosen
        self._prompt.dismiss()
        return self._window.shared(Comparer).start(choices.runtime(chosen))

    def _reduce(self, way: str, detail: str) -> None:
        snapshot, runner = self._document.snapshot, self._window.runner
        if snapshot is None:
            return
        if way in (_ABOVE, _COMMAND) and not detail.strip():
            wanted = "limit, such as 65504" if way == _ABOVE else "command, such as: ./check {}"
            self._document.message.emit(Message("error", f"Type the {wanted}"))
            return
        asked: dict[str, Any] = {"command": detail}
        if way in _DIFFERENCES:
            asked = {"against": self._deployments[_DIFFERENCES[way]]}
            if tolerance := self._window.shared(Comparer).tolerance:
                asked["tolerance"] = tolerance
        elif way != _COMMAND:
            condition = _CONDITIONS.get(way, f"above={detail}")
            asked = {"stop_on": [condition], "ignored": list(runner.breakpoints.ignored)}
        own, source = format_of(snapshot.model), snapshot.path or Path("model")
        suffix = (own if own.write else EXPORT_FORMAT).suffix
        offered = str(source.with_name(f"{source.stem}.reduced{suffix}"))
        name, _ = QFileDialog.getSaveFileName(self._window, "Save the reduced model", offered)
        if not name:
            return
        feeds = runner.feeds()

        def work(job: Job) -> Reduction:
            # Imported late: it loads numba, which would delay the start.
            from opscope.engine.reduce import Criterion, reduce_model

            def show(left: int) -> None:
                job.title = f"Reducing: {left:,} nodes left"
                job.report()

            runs = [feeds(snapshot.model)]
            return reduce_model(snapshot, runs, Path(name), Criterion(**asked), show)

        self._document.message.emit(None)
        self._document.run_worker.submit(work, self._announce, title="Reducing", key="reduce")

    def _announce(self, reduction: Reduction) -> None:
        self._prompt.dismiss()
        text, open_it = (
            " ".join(reduction.sentences),
            partial(self._window.open_file, reduction.path),
        )
        self._document.message.emit(Message("info", text, (("Open it", open_it),)))


def install(window: Window) -> None:
    asker, profiler = _Asker(window), window.shared(Profiler)

    def is_open() -> bool:
        return window.document.snapshot is not None

    window.commands.add(
        Command(
            "compare.deployment", "With a runtime's provider or level…", asker.ask_deployment,
            "Compare", 9, enabled=is_open,
        ),
        Command(
            "compare.reduce", "Reduce to a small failing model…", asker.ask_failure, "Compare", 30,
            enabled=is_open,
        ),
        *(
            Command(
                f"profile.{name}", f"Profile in {title}", partial(profiler.start, name), "Run",
                90 + order, enabled=is_open,
            )
            for order, (name, title) in enumerate(TITLES.items())
        ),
    )  # fmt: skip
