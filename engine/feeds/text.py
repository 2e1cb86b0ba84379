"""Turns text into the ids, masks and positions that a model takes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from opscope.engine.errors import FeedError, FileError
from opscope.engine.feeds.beside import find_beside, read_config
from opscope.engine.feeds.conform import conform
from opscope.engine.feeds.text_inputs import text_roles
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.stored import Array
from opscope.engine.ops.core.values import is_float

_END_TOKEN = re.compile(
    r"[<\[]\W?(/s|eos|endoftext|end|end.of.(text|turn|sentence)|im_end|eot(_id)?)\W?[>\]]", re.I
)
_MASKED = -1e4  # takes a score out of a softmax, and still fits float16


class Vocabulary:
    """A `tokenizer.json`. Get one from `open_vocabulary`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._tokenizer = _unpadded_tokenizer(path.read_text("utf-8-sig"))
        except OSError as error:
            raise FileError(path, error.strerror or str(error)) from None
        except ImportError:
            raise
        except Exception as error:  # before version 1, tokenizers raises nothing narrower
            cause = str(error).partition("\n")[0]
            raise FileError(path, f"it is not a tokenizer.json: {cause}") from None

    def __len__(self) -> int:
        return self._tokenizer.get_vocab_size()

    def encode(self, text: str) -> tuple[int, ...]:
        try:
            ids = self._tokenizer.encode(text).ids
        except Exception as error:  # likewise
            raise FeedError(f"{self.path.name} cannot encode the text: {error}") from None
        if not ids:
            raise FeedError("the text gives no tokens")
        return tuple(ids)

    def continuation(self, before: Sequence[int], ids: Sequence[int]) -> str:
        """What `ids` add to a text. Decoded alone, they could lose their leading space."""
        start, whole = self._tokenizer.decode(before), self._tokenizer.decode([*before, *ids])
        return whole[len(start) :] if whole.startswith(start) else self._tokenizer.decode(ids)

    def pieces(self, ids: Sequence[int]) -> list[str]:
        """Each token as readable text."""
        return [self._piece(ids[max(0, at - 1) : at], token) for at, token in enumerate(ids)]

    def _piece(self, before: Sequence[int], token: int) -> str:
        return self.continuation(before, [token]) or self._tokenizer.id_to_token(token) or "?"

    @cached_property
    def padding(self) -> int:
        found = map(self._tokenizer.token_to_id, ("[PAD]", "<pad>"))
        return next((token for token in found if token is not None), 0)

    def end_tokens(self, model: Path | None) -> frozenset[int]:
        """Those that the model's configuration names, or else those with the usual spellings."""
        for name in ("generation_config.json", "config.json"):
            path = find_beside(model, name) or find_beside(self.path, name)
            named = read_config(path).get("eos_token_id") if path else None
            listed = named if isinstance(named, list) else [named]
            if ends := frozenset(token for token in listed if isinstance(token, int)):
                return ends
        # From the file, since tokenizers has no way to list them that all its versions share.
        added = read_config(self.path).get("added_tokens") or ()
        ends = frozenset(token["id"] for token in added if _END_TOKEN.fullmatch(token["content"]))
        plain = map(self._tokenizer.token_to_id, ("<|endoftext|>", "</s>", "<eos>"))
        return ends or frozenset(token for token in plain if token is not None)


def _unpadded_tokenizer(definition: str) -> Any:
    """transformers holds tokenizers below version 1, and must install beside Opscope."""
    from tokenizers import Tokenizer

    tokenizer: Any = Tokenizer.from_str(definition)
    if hasattr(tokenizer, "compile"):
        tokenizer.padding = tokenizer.truncation = None
        return tokenizer.compile()
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def open_vocabulary(chosen: Path | None, model: Path | None) -> Vocabulary:
    path = chosen or find_beside(model, "tokenizer.json")
    if path is None:
        raise FeedError("there is no tokenizer.json beside the model or one folder up: name one")
    path = path / "tokenizer.json" if path.is_dir() else path
    return _read_vocabulary(path, path.stat().st_mtime_ns if path.exists() else 0)


@lru_cache(maxsize=2)
def _read_vocabulary(path: Path, _stamp: int) -> Vocabulary:
    return Vocabulary(path)


def token_width(graph: Graph) -> int | None:
    """How many tokens a run takes, if the model fixes that."""
    name = next((name for name, role in text_roles(graph).items() if role == "ids"), None)
    if name is None:
        raise FeedError("the model has no input of whole numbers that could take token ids")
    return _fixed_length(graph.inputs[name])


def text_feeds(
    graph: Graph, ids: Sequence[int], past: int, padding: int
) -> Iterator[tuple[str, Array, str]]:
    """Each input that text fills, its value and what that is. A cache holds `past` tokens."""
    width, total = token_width(graph) or len(ids), past + len(ids)
    if len(ids) > width:
        raise FeedError(f"the text has {len(ids)} tokens, and the model takes at most {width}")
    span = f"positions {past} to {past + width - 1}" if width > 1 else f"position {past}"
    for name, role in text_roles(graph).items():
        layout = graph.inputs[name]
        value, origin = {
            "ids": ([*ids, *[padding] * (width - len(ids))], f"{len(ids)} of the text's tokens"),
            "positions": (np.arange(past, past + width), span),
            "types": ([0] * width, "all zeros"),
            "beam": (0, "0"),
            "kept_logits": (1, "1"),
            "has_past": (past > 0, str(past > 0).lower()),
            "past_length": (past, str(past)),
            "total_length": (total, str(total)),
            "length": (len(ids), str(len(ids))),
        }.get(role) or _mask(layout, past, total, width)
        yield name, conform(name, _spread(np.asarray(value), layout), layout), origin


def _mask(layout: Layout, past: int, total: int, width: int) -> tuple[Any, str]:
    seen = np.arange(_fixed_length(layout) or past + width)
    if len(seen) < total:
        raise FeedError(f"the text has {total} tokens, and the model takes at most {len(seen)}")
    shape = layout.shape or ()
    if len(shape) < 3 or (shape[-2] == 1 and width > 1):
        return seen < total, "all ones" if len(seen) == total else f"{total} ones, then zeros"
    causal = (seen < total) & (seen <= np.arange(past, past + width)[:, None])
    additive = layout.dtype is not None and is_float(layout.dtype)
    return np.where(causal, 0, _MASKED) if additive else causal, "a causal mask"


def _fixed_length(layout: Layout) -> int | None:
    return layout.shape[-1] if layout.shape and isinstance(layout.shape[-1], int) else None


def _spread(value: Array, layout: Layout) -> Array:
    """Repeated along the leading axes, which are a batch of one unless the model fixes them."""
    if layout.shape is None:
        return value[None]
    if not layout.shape:
        return value.reshape(()) if value.size == 1 else value
    leading = layout.shape[: len(layout.shape) - value.ndim]
    sizes = [dim if isinstance(dim, int) else 1 for dim in leading]
    return np.array(np.broadcast_to(value, (*sizes, *value.shape)))
