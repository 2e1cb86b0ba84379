"""String operators and TfIdfVectorizer."""

from __future__ import annotations

import re

import numpy as np

from opscope.engine.dialects.onnx.contrib import Absent, Needed, contrib
from opscope.engine.dialects.onnx.specs import setting
from opscope.engine.dialects.onnx.table import binds, required
from opscope.engine.errors import GraphError, UnsupportedError
from opscope.engine.graph.node import Node
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.rare import strings


@binds("StringConcat")
def string_concat(node: Node) -> Op:
    return strings.StringConcat()


def _pattern(text: str) -> re.Pattern[str]:
    """The standard names RE2, whose classes of words, digits and spaces know only ASCII."""
    if named := re.search(r"\[:\^?[a-z]+:\]", text):  # `re` would take it for a set of letters
        raise UnsupportedError(f"the class {named[0]} in its pattern is not implemented")
    try:
        return re.compile(text, re.ASCII)
    except re.error as error:
        raise UnsupportedError(f"its pattern cannot be read: {error}") from error


@binds("RegexFullMatch")
def regex_full_match(node: Node) -> Op:
    return strings.RegexFullMatch(_pattern(required(node, "pattern")))


@contrib(
    "Tokenizer",
    "X -> Y",
    "Cuts each text into tokens: the matches of tokenexp, or what lies between the separators.",
    mark=Needed("int"),
    mincharnum=Needed("int"),
    pad_value=Needed("string"),
    separators=Absent("strings"),
    tokenexp=Absent("string"),
)
def tokenizer(node: Node) -> Op:
    given = node.attributes
    separators, token = tuple(given.get("separators", ())), given.get("tokenexp")
    if not separators and not token:
        raise GraphError("it has neither the attribute 'separators' nor 'tokenexp'")
    if given["mincharnum"] < 1:
        raise GraphError(f"expected a mincharnum of at least 1, found {given['mincharnum']}")
    settings = given["mincharnum"], bool(given["mark"]), given["pad_value"]
    if (separators or token) in (("",), "."):  # each character is a token
        return strings.Tokenize(_pattern("(?s)."), (), *settings)
    if separators:
        return strings.Tokenize(None, tuple(map(_pattern, separators)), *settings)
    return strings.Tokenize(_pattern(given["tokenexp"]), (), *settings)


@binds("StringSplit")
def string_split(node: Node) -> Op:
    get = node.attributes.get
    return strings.StringSplit(get("delimiter") or None, get("maxsplit", -1))


@binds("StringNormalizer")
def string_normalizer(node: Node) -> Op:
    return strings.StringNormalizer(
        setting(node, "stopwords") or (),
        bool(setting(node, "is_case_sensitive")),
        setting(node, "case_change_action"),
    )


@binds("TfIdfVectorizer")
def tf_idf_vectorizer(node: Node) -> Op:
    words, mode = setting(node, "pool_strings"), setting(node, "mode")
    pool = np.array(words, object) if words else np.array(required(node, "pool_int64s"))
    sections = np.split(pool, setting(node, "ngram_counts"))[1:]
    if any(len(section) % length for length, section in enumerate(sections, 1)):
        raise GraphError("its ngram_counts do not cut the pool into whole n-grams")
    tables = [section.reshape(-1, length) for length, section in enumerate(sections, 1)]
    columns, counts = np.array(setting(node, "ngram_indexes")), [len(table) for table in tables]
    if len(columns) != sum(counts) or not len(columns) or columns.min() < 0:
        raise GraphError(f"expected {sum(counts)} ngram_indexes, none of them negative")
    lengths = range(setting(node, "min_gram_length"), setting(node, "max_gram_length") + 1)
    pools = zip(tables, np.split(columns, np.cumsum(counts)), strict=False)
    scales = setting(node, "weights") if mode != "TF" else None
    return strings.CountNgrams(
        tuple(pool for pool in pools if pool[0].shape[1] in lengths),
        setting(node, "max_skip_count"),
        mode == "IDF",
        columns,
        np.array(scales or 1, np.float32),
    )
