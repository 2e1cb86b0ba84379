"""Makes a tiny language model with a cache, and its tokenizer. Its weights are set, not trained.

One head looks at the newest word and the other at the word before it. A hidden layer knows each
pair of words in a few sentences, and votes for the word that followed it there.
"""

from __future__ import annotations

import json

import numpy as np
from sample_files import FOLDER, node, write_sample

SENTENCES = (
    "the little robot found a red door and opened it slowly .",
    "the old cat sat on the warm roof and watched the moon .",
    "a small boat sailed across the quiet lake before dawn .",
)
END, UNKNOWN = "<|endoftext|>", "<unk>"
WORDS = [END, UNKNOWN, *dict.fromkeys(" ".join(SENTENCES).split())]
LONGEST, SIZE = 64, len(WORDS)


def weights() -> dict[str, np.ndarray]:
    triples = [
        [WORDS.index(word) for word in words[at : at + 3]]
        for sentence in SENTENCES
        for words in [[sentence.split()[0], *sentence.split(), END]]
        for at in range(len(words) - 2)
    ]
    one_hot = np.eye(SIZE, dtype=np.float32)
    pairs = np.stack(
        [np.concatenate([one_hot[last], one_hot[first]]) for first, last, _ in triples]
    )
    frequencies = np.array([1.6, 0.9, 0.4, 0.1])

    def waves(offset: int) -> np.ndarray:
        angles = (np.arange(LONGEST)[:, None] - offset) * frequencies
        return np.hstack([np.cos(angles), np.sin(angles)]).astype(np.float32)

    return {
        "words": one_hot,
        "queries": 2 * np.stack([waves(0), waves(1)], axis=1),
        "keys": np.stack([waves(0), waves(0)], axis=1),
        "pairs.weight": pairs.T * np.repeat(np.float32([2, 1]), SIZE)[:, None],
        "pairs.bias": np.full(len(pairs), -1.5, np.float32),
        "head.weight": 6 * np.stack([one_hot[following] for *_, following in triples]),
        "both_heads": np.ones((1, 2, 1, 1), np.float32),
        "flat": np.int64([0, 0, 2 * SIZE]),
        "hidden_score": np.float32(-1e4),
        "one": np.int64(1),
        "axis_1": np.int64([1]),
        "axes_1_2": np.int64([1, 2]),
        "axes_1_3": np.int64([1, 3]),
    }


def main() -> None:
    heads_first = {"perm": [0, 2, 1, 3]}
    nodes = [
        node("Gather", "embed", "words", "input_ids"),
        node("Unsqueeze", "embed_heads", "embed", "axis_1"),
        node("Mul", "value", "embed_heads", "both_heads"),
        node("Gather", "query_rows", "queries", "position_ids"),
        node("Transpose", "query", "query_rows", **heads_first),
        node("Gather", "key_rows", "keys", "position_ids"),
        node("Transpose", "key", "key_rows", **heads_first),
        node("Concat", "all_keys", "past_key_values.0.key", "key", output="present.0.key", axis=2),
        node(
            "Concat",
            "all_values",
            "past_key_values.0.value",
            "value",
            output="present.0.value",
            axis=2,
        ),
        node("Transpose", "keys_turned", "present.0.key", perm=[0, 1, 3, 2]),
        node("MatMul", "scores", "query", "keys_turned"),
        node("CumSum", "counts", "attention_mask", "one"),
        node("Sub", "key_places", "counts", "one"),
        node("Unsqueeze", "key_columns", "key_places", "axes_1_2"),
        node("Unsqueeze", "query_places", "position_ids", "axes_1_3"),
        node("LessOrEqual", "causal", "key_columns", "query_places"),
        node("Where", "masked", "causal", "scores", "hidden_score"),
        node("Softmax", "attention", "masked"),
        node("MatMul", "attended", "attention", "present.0.value"),
        node("Transpose", "by_token", "attended", **heads_first),
        node("Reshape", "context", "by_token", "flat"),
        node("MatMul", "pairs", "context", "pairs.weight"),
        node("Add", "pairs_biased", "pairs", "pairs.bias"),
        node("Relu", "known_pairs", "pairs_biased"),
        node("MatMul", "head", "known_pairs", "head.weight", output="logits"),
    ]
    feeds = {
        "input_ids": np.int64([[WORDS.index(word) for word in ("the", "little")]]),
        "attention_mask": np.int64([[1, 1]]),
        "position_ids": np.int64([[0, 1]]),
        "past_key_values.0.key": np.zeros((1, 2, 0, 8), np.float32),
        "past_key_values.0.value": np.zeros((1, 2, 0, SIZE), np.float32),
    }
    write_sample(
        "storyteller",
        "Continues 'the little', 'the old' or 'a small', one word at a time.",
        nodes,
        {
            "input_ids": (1, "new"),
            "attention_mask": (1, "total"),
            "position_ids": (1, "new"),
            "past_key_values.0.key": (1, 2, "past", 8),
            "past_key_values.0.value": (1, 2, "past", SIZE),
        },
        {
            "logits": (1, "new", SIZE),
            "present.0.key": (1, 2, "total", 8),
            "present.0.value": (1, 2, "total", SIZE),
        },
        weights(),
        feeds,
    )
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": 0, "content": END, "special": True, **flags}],
        "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": {"type": "Whitespace"},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {
            "type": "WordLevel",
            "vocab": {word: index for index, word in enumerate(WORDS)},
            "unk_token": UNKNOWN,
        },
    }
    (FOLDER / "tokenizer.json").write_text(json.dumps(tokenizer, indent=1) + "\n")


if __name__ == "__main__":
    main()
