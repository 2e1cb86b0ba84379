"""What `opscope run` says about its feeds and about each of many runs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from warnings import catch_warnings

from opscope.engine.errors import FileError
from opscope.engine.feeds.beside import find_beside
from opscope.engine.feeds.picture_options import PREPROCESSOR

if TYPE_CHECKING:
    from PIL.Image import Image

    from opscope.engine.feeds.runs import Run, Runs
    from opscope.engine.outputs.readout import Reader, Readout


class Wishes(NamedTuple):
    """The values of `--top`, `--show`, `--merge` and `--draw`."""

    top: int
    shown: str
    merge: str
    draw: Path | None


class RunsSummary:
    def __init__(self, runs: Runs, reader: Reader, wishes: Wishes, as_json: bool) -> None:
        self.notes: list[str] = []
        self.readout: Readout | None = None  # of the last run, if it finished
        self._reader, self._wishes, self._as_json = reader, wishes, as_json
        self._drawing_notes: dict[str, None] = {}
        self._runs, self._made_up = runs, ""
        self._origins: dict[str, str] = {}
        self._each: list[dict[str, Any]] = []

    def add(self, run: Run, read: Callable[[str], Any] | None) -> None:
        """`read` gives the run's outputs, and is None if it stopped before the end."""
        from opscope.engine.runtime.gist import gist_of_run

        if not run.index:
            self._origins, self._made_up = dict(run.feeding.origins), run.feeding.note
            self._origins |= {name: str(s.path) for name, s in self._runs.plan.sources.items()}
            self.notes += self._picture_notes(run)
        runs, each = self._runs, dict[str, Any](label=run.label, result="")
        self._each.append(each)
        self.readout = found = read and self._read(run, read)
        if read and found and runs.plan.is_many:
            words = found.gist(self._listed) if self._listed or runs.text is None else ""
            each["result"] = words or gist_of_run(runs, run, read)
            each |= found.to_json() if self._as_json else {}

    def _read(self, run: Run, read: Callable[[str], Any]) -> Readout:
        from opscope.engine.outputs.readout import TOP_COUNT

        count, shown, merge, path = self._wishes
        found = self._reader.read(run.feeding, read, self._runs.carry)
        part = self._reader.tensor(shown, read) if shown else None
        if part is not None and (count or not path):
            found = replace(found, top={shown: found.rank(part, count or TOP_COUNT)})
        if path:
            with catch_warnings(record=True, action="always") as doubts:
                _write(path, found.draw(part, merge), run, self._runs.plan.is_many)
            guesses = (doubt.message for doubt in doubts if doubt.category is UserWarning)
            self._drawing_notes |= {f"{guess} with --rate": None for guess in guesses}
        return found

    @property
    def _listed(self) -> int:
        """How many of the top each of many runs shows, if the user asked for any."""
        return self._wishes.top or int(bool(self._wishes.shown) and not self._wishes.draw)

    def found_lines(self) -> Iterator[str]:
        """The top and the boxes of a single run."""
        if self.readout and not self._runs.plan.is_many:
            yield from self.readout.lines()

    @property
    def warnings(self) -> list[str]:
        unfitting = self.readout.notes if self.readout else ()
        return [*self._runs.notes, *self.notes, *unfitting, *self._drawing_notes]

    def to_json(self) -> dict[str, Any]:
        runs, one = self._runs, None if self._runs.plan.is_many else self.readout
        return {
            **(one.to_json() if one else {"top": {}, "boxes": None}),
            "inputs": self._origins,
            "runs": len(self._each),
            "text": runs.text,
            "each_run": self._each if runs.plan.is_many else [],
            "carried": runs.carry,
            "skipped": {str(path): cause for path, cause in runs.skipped.items()},
            "notes": self.warnings,
        }

    def lines(self) -> Iterator[str]:
        runs = self._runs
        yield from filter(None, [self._made_up, *self.warnings])
        if not runs.plan.is_many:
            return
        width = max(len(each["label"]) for each in self._each)
        for number, each in enumerate(self._each if runs.text is None or self._listed else (), 1):
            yield f"{number:5}  {each['label']:{width}}  {each['result']}".rstrip()
        count, skipped = len(self._each), len(runs.skipped)
        files = f", {skipped:,} file{'s' * (skipped > 1)} skipped" if skipped else ""
        yield f"{count:,} run{'s' * (count > 1)}{files}"

    def _picture_notes(self, run: Run) -> Iterator[str]:
        from opscope.engine.feeds.files import kind_of

        plan = self._runs.plan
        for name, path in run.feeding.files.items():
            options = plan.sources[name].images
            if not (options.mean or options.std) or kind_of(path) != "image":
                continue
            if run.feeds[name].dtype.kind in "iu":
                yield f"'{name}' takes whole numbers, so no mean or deviation applies to it"
            elif config := find_beside(plan.model_path, PREPROCESSOR):
                mean, std = (
                    ",".join(f"{x / 255:.4g}" for x in each) for each in options.mean_and_spread
                )
                yield f"'{name}' has the mean {mean} and deviation {std}; defaults are in {config}"


def _write(path: Path, image: Image, run: Run, is_folder: bool) -> None:
    from opscope.engine.runtime.export import replacing

    files = run.feeding.files.values()
    if is_folder:
        if path.exists() and any(path.samefile(file.parent) for file in files):
            raise FileError(path, "--draw would write among the files that are read")
        try:
            path.mkdir(exist_ok=True)
        except OSError as error:
            raise FileError(path, f"it cannot be made a folder: {error.strerror}") from None
        # Other labels are tokens and times, which repeat or make no file's name.
        is_named = any(file.name == run.label for file in files)
        path /= f"{run.label}.png" if is_named else f"{run.index + 1:04}.png"
    elif path.suffix.lower() != ".png":
        raise FileError(path, "--draw writes a PNG, so end the name in .png")
    elif path.exists() and any(map(path.samefile, files)):
        raise FileError(path, "--draw would overwrite the input")
    with replacing(path) as partial_file:
        image.save(partial_file, "PNG")
