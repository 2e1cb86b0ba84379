"""Fits names and sentences into little room, keeping what tells them apart, and numbers whole."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple, TypeAlias

Fits: TypeAlias = Callable[[str], bool]

_GAP = "…"
_LONGEST = 400  # characters; no view has room for more
_SHORTEST_NAME = 16  # a shorter word of a sentence is left as it is
_USUAL = 0.9  # of the names
_MOST_LETTERS = (8, 5, 3, 2)
# A number stays with the word before it, as in layers.12, block_3 and Relu:0.
_WORD = re.compile(r"([/;:._]*)((?:[^/;:._]|[:._](?=\d))+)")
_LETTERS = re.compile(r"[^\W\d_]+")
_NUMBER = re.compile(r"[-+]?\d+(?:[.,]\d+)*(?:e[-+]?\d+)?")
_IN_SENTENCE = re.compile(rf"[^\s'\",()\[\]]{{{_SHORTEST_NAME},}}(?<![:;.])")
_LIST = re.compile(r"([^\[\]]*\[)([^\[\]]+, [^\[\]]+)(\][^\[\]]*)")


class _Word(NamedTuple):
    """`letters` limits each run of its letters, and is 0 for a whole word."""

    place: int
    text: str
    letters: int = 0


class Shortener:
    """Shortens each of some texts, which are seen together, so that it is unlike the others.

    A name first loses the parts that most others have too, and then the ends of its words, but only
    while no other name could be meant. The texts are not read until one fails to fit.
    """

    def __init__(self, texts: Iterable[str]) -> None:
        self._texts = texts
        self._forms: dict[str, list[str]] = {}
        self._holders_by_letters: dict[int, dict[str, set[str]]] = {}

    def fit(self, text: str, fits: Fits, keep_end: bool = True) -> str:
        """On one line. Without `keep_end`, a sentence that is still too long loses its end."""
        text = one_line(text)
        if not text or fits(text):
            return text
        names = _names_in(text)
        forms = {name: self.forms(name) for name in names}
        shown = text
        for step in range(1, max(map(len, forms.values()), default=0)):
            shown = text
            for name in sorted(names, key=len, reverse=True):
                shown = shown.replace(name, forms[name][min(step, len(forms[name]) - 1)])
            if fits(shown):
                return shown
        return cut(shown, fits, keep_end)

    def forms(self, name: str) -> list[str]:
        """From the whole name to its shortest form."""
        if name not in self._forms:
            self._forms[name] = [name, *(_spelled(name, words) for words in self._thinned(name))]
        return self._forms[name]

    def _thinned(self, name: str) -> Iterator[list[_Word]]:
        kept = [_Word(place, text) for place, text in enumerate(_words(name))]
        if not kept:
            return
        alike = set(self._matching(kept)) | {name}  # such as /mlp/Add, for /Add

        def is_telling(words: list[_Word]) -> bool:
            return bool(words) and all(other in alike for other in self._matching(words))

        def commonest_first(part: list[_Word]) -> tuple[bool, int]:
            is_numbered = any(_NUMBER.search(word.text) for word in part)
            sharers = min(len(self._holders(word)) for word in part)
            return is_numbered, -sharers

        *parts, last = _parts(name, kept)
        parts.sort(key=commonest_first)
        singles = sorted(([word] for part in parts for word in reversed(part)), key=commonest_first)

        def drop(candidates: Iterable[list[_Word]]) -> Iterator[list[_Word]]:
            nonlocal kept
            for dropped in candidates:
                places = {word.place for word in dropped}
                fewer = [word for word in kept if word.place not in places]
                if len(fewer) < len(kept) and is_telling(fewer):
                    yield (kept := fewer)

        def clip(letters: int, shortest: int = 0) -> Iterator[list[_Word]]:
            nonlocal kept
            for index, word in enumerate(kept):
                shorter = [*kept[:index], word._replace(letters=letters), *kept[index + 1 :]]
                is_shorter = _clipped(word.text, letters) != _clipped(word.text, word.letters)
                if is_shorter and len(word.text) >= shortest and is_telling(shorter):
                    yield (kept := shorter)

        # What nearly all have goes at once, so that a column of names starts alike.
        usual = [p for p in parts if -commonest_first(p)[1] > max(1, _USUAL * len(self._names))]
        yield from list(drop(usual))[-1:]
        # What this name alone has is worth more than the end of a long word.
        yield from drop(part for part in parts if commonest_first(part)[1] < -1)
        yield from clip(_MOST_LETTERS[0], _SHORTEST_NAME)
        yield from drop([*singles, *parts])
        yield from drop([word] for word in reversed(last))
        for letters in _MOST_LETTERS:
            yield from clip(letters)

    @cached_property
    def _names(self) -> set[str]:
        return {name for text in self._texts for name in _names_in(one_line(text))}

    def _holders(self, word: _Word) -> set[str]:
        return self._index(word.letters).get(_clipped(word.text, word.letters), set())

    def _index(self, letters: int) -> dict[str, set[str]]:
        """The names that have each word."""
        if letters not in self._holders_by_letters:
            index = self._holders_by_letters[letters] = {}
            if letters:
                for text, names in self._index(0).items():
                    index.setdefault(_clipped(text, letters), set()).update(names)
            else:
                for name in self._names:
                    for text in _words(name):
                        index.setdefault(text, set()).add(name)
        return self._holders_by_letters[letters]

    def _matching(self, words: Sequence[_Word]) -> Iterator[str]:
        """The names that have these words in this order."""
        for name in set.intersection(*sorted(map(self._holders, words), key=len)):
            rest = iter(_words(name))
            if all(
                any(_clipped(text, w.letters) == _clipped(w.text, w.letters) for text in rest)
                for w in words
            ):
                yield name


def one_line(text: str) -> str:
    if len(text) > _LONGEST:
        text = _without_middle(text, _LONGEST // 2, _LONGEST // 2)
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def cut(text: str, fits: Fits, keep_end: bool = True) -> str:
    """Leaves out its middle, its end or a list's last items. A number is whole or absent."""
    if fits(text):
        return text
    if listed := _LIST.fullmatch(text):
        before, items, after = listed[1], listed[2].split(", "), listed[3]
        for count in range(len(items) - 1, -1, -1):
            if fits(shown := f"{before}{', '.join([*items[:count], _GAP])}{after}"):
                return shown
    best, low, high = _GAP, 1, len(text) - 1
    while low <= high:
        kept = (low + high) // 2
        tail = kept // 2 if keep_end else 0
        if fits(shown := _without_middle(text, kept - tail, tail)):
            best, low = shown, kept + 1
        else:
            high = kept - 1
    return best


def _without_middle(text: str, head: int, tail: int) -> str:
    start, end = head, len(text) - tail
    for number in _NUMBER.finditer(text):
        start = number.start() if number.start() < start < number.end() else start
        end = number.end() if number.start() < end < number.end() else end
    return re.sub(f"{_GAP}+", _GAP, text[:start] + _GAP + text[end:])


def _names_in(text: str) -> list[str]:
    bare = text.strip()
    return _IN_SENTENCE.findall(bare) if " " in bare else [bare]


@lru_cache(maxsize=1 << 15)
def _words(name: str) -> tuple[str, ...]:
    return tuple(word for _, word in _WORD.findall(name))


def _parts(name: str, words: list[_Word]) -> list[list[_Word]]:
    """Words that underscores join are one part."""
    parts: list[list[_Word]] = []
    for (before, _), word in zip(_WORD.findall(name), words, strict=True):
        if before == "_" and parts:
            parts[-1].append(word)
        else:
            parts.append([word])
    return parts


@lru_cache(maxsize=1 << 15)
def _clipped(word: str, letters: int) -> str:
    def clip(run: re.Match[str]) -> str:
        return run[0][:letters] + _GAP if len(run[0]) > letters + 2 else run[0]

    return _LETTERS.sub(clip, word) if letters else word


def _spelled(name: str, words: list[_Word]) -> str:
    pieces, text, place = _WORD.findall(name), "", 0
    for word in words:
        text += pieces[word.place][0] if word.place == place else _GAP
        text += _clipped(word.text, word.letters)
        place = word.place + 1
    if place < len(pieces):  # "layer_1…" could be the start of layer_12
        text += pieces[place][0] * text[-1].isdigit() + _GAP
    return re.sub(f"{_GAP}[{_GAP}/._]*", _GAP, text)
