"""Which inputs text fills. The window imports this as it starts: keep it light."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opscope.engine.graph.graph import Graph

_ROLES = {
    "": r"encoder|pixel|image|audio|bbox|^past_key",  # they belong to something other than the text
    "has_past": r"use_cache|use_past",
    "mask": r"mask",
    "positions": r"position|pos_id|(^|_)pos(:\d)?$",
    "types": r"token_type|type_ids|segment",
    "beam": r"beam_idx",
    "kept_logits": r"logits_to_keep",
    "past_length": r"past_seq\w*len|past_len|cache_len",
    "total_length": r"total_seq\w*len",
    "length": r"len(gth)?s?$",
}


def text_roles(graph: Graph) -> dict[str, str]:
    """The part that each of them plays, going by its name. Empty if none could take token ids."""
    roles, candidates = {}, []
    for name, layout in graph.required_inputs.items():
        role = next((r for r, words in _ROLES.items() if re.search(words, name, re.I)), None)
        is_whole = layout.dtype is not None and layout.dtype.kind in "iu"
        if role in ("mask", "has_past") or (role and is_whole):
            roles[name] = role
        elif role is None and is_whole and (layout.shape is None or len(layout.shape) in (1, 2)):
            candidates.append(name)
    named = [name for name in candidates if re.search("ids|token|text", name, re.I)]
    return {(named or candidates)[0]: "ids", **roles} if candidates else {}
