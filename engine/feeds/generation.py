"""Runs that continue a text, taking the likeliest token each time."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from opscope.engine.errors import FeedError
from opscope.engine.feeds.carrying import carried_pairs, has_mutable_buffers
from opscope.engine.feeds.loading import Feeding, completed, load_given, with_text
from opscope.engine.feeds.runs import Outputs, Run, Runs
from opscope.engine.feeds.sources import FeedPlan
from opscope.engine.feeds.text import open_vocabulary, token_width
from opscope.engine.feeds.text_inputs import text_roles
from opscope.engine.graph.model import Model
from opscope.engine.graph.stored import Array
from opscope.engine.ops.core.values import real_numbers


class _Place(NamedTuple):
    """The text so far, of which a run is fed the tokens from `start` up to `end`."""

    tokens: tuple[int, ...]
    start: int
    end: int


class Generation(Runs):
    """With a cache a run is fed only the newest token, and with none the whole text again."""

    def __init__(self, model: Model, plan: FeedPlan) -> None:
        super().__init__(model, plan)
        if plan.chunk or any(source.path.is_dir() for source in plan.sources.values()):
            raise FeedError("text cannot be generated over a folder or over chunks")
        graph, roles = model.graph, text_roles(model.graph)
        self.failure = ""  # why no token could be chosen
        self._width = token_width(graph)
        self.vocabulary = open_vocabulary(plan.tokenizer, plan.model_path)
        self.prompt = self.tokens = self.vocabulary.encode(plan.text or "")
        self._ends = self.vocabulary.end_tokens(plan.model_path)
        fixed = [*plan.sources, *plan.values, *plan.given]
        if plan.carry is not None:
            self.carry = carried_pairs(model, plan.carry, roles, fixed)
        self._caches = bool(self.carry) or has_mutable_buffers(model)
        if filled := next((name for name in fixed if name in roles), None):
            raise FeedError(f"'{filled}' is kept up from the text, so it takes no value of its own")
        self._given = load_given(model, replace(plan, text=None, defaults=None))
        # A model that takes a fixed number of tokens reads the prompt in several runs.
        reading = -(-len(self.prompt) // self._width) if self._caches and self._width else 1
        self.count = reading - 1 + plan.steps
        if self._caches and (self._width or 1) > 1:
            raise FeedError(
                f"the model has a cache but takes exactly {self._width} tokens at a time, so it "
                "cannot be given just the newest: open that size, or set it to 1"
            )

    @property
    def needed(self) -> list[str]:
        return list(self.model.graph.outputs)

    @property
    def text(self) -> str:
        new = [token for token in self.tokens[len(self.prompt) :] if token not in self._ends]
        return self.vocabulary.continuation(self.prompt, new)

    def first(self) -> Run:
        self.tokens = self.prompt
        end = 1 if self._caches and self._width else len(self.prompt)
        run = self._run(0, _Place(self.prompt, 0, end), self._given)
        run.feeding = completed(self.model, run.feeding, self.carry.values())
        return run

    def after(self, run: Run, outputs: Outputs, leader: Run | None = None) -> Run | None:
        tokens, _, end = run.place
        if leader is not None:
            tokens = leader.place.tokens
        elif end == len(tokens):
            if (token := self.choice(run, outputs)) is None:
                flaw = "hold NaN" if np.isnan(self.scores(run, outputs)).any() else "are all equal"
                self.failure = f"the scores of {run.title} {flaw}, so no token could be chosen"
                self._remark(self.failure)
                return None
            tokens = self.tokens = (*tokens, token)
            if token in self._ends:
                self._remark("the model ended the text")
                return None
            if len(tokens) - len(self.prompt) >= self.plan.steps:
                return None
        if not self._caches and self._width and end >= self._width:
            self._remark(f"the text has filled the {self._width} tokens that the model takes")
            return None
        feeding = self._carried(run.feeding, outputs)
        for name in self.carry.values():  # a merged decoder gives its encoder's cache only once
            if run.index and "encoder" in name:
                feeding.feeds[name] = run.feeds[name]
        return self._run(run.index + 1, _Place(tokens, end * self._caches, end + 1), feeding)

    def choice(self, run: Run, outputs: Outputs) -> int | None:
        """The likeliest next token; None if a score is NaN, or if they are all equal."""
        scores = self.scores(run, outputs)
        return int(scores.argmax()) if scores.max() > scores.min() else None

    def scores(self, run: Run, outputs: Outputs) -> Array:
        """One for each token that could come next."""
        scores = outputs[self.scores_output(outputs)]
        rows = scores[(0,) * (scores.ndim - 2)].reshape(-1, scores.shape[-1])
        return real_numbers(rows[min(len(rows), run.place.end - run.place.start) - 1])

    def scores_output(self, outputs: Outputs) -> str:
        for name in sorted(outputs, key=lambda name: "logit" not in name.lower()):
            shape = getattr(outputs[name], "shape", ())
            if name not in self.carry and shape and 2 * shape[-1] > len(self.vocabulary):
                return name
        raise FeedError(
            f"no output has a score for each of the {len(self.vocabulary):,} tokens in "
            f"{self.vocabulary.path.name}, so the model cannot generate text with it"
        )

    def _run(self, index: int, place: _Place, before: Feeding) -> Run:
        tokens, start, end = place
        feeding = with_text(self.model, before, self.vocabulary, tokens[:end], start)
        new = end - len(self.prompt) + 1
        label = f"token {new}" if new > 0 else f"token {end} of the prompt"
        return Run(index, label, feeding, place, begins=not index)
