"""The bits that say what state a card or a wire is in. Several may be set at once."""

(
    INVALID, CHANGED, ERROR, BLOCKED, UNSUPPORTED, EXECUTED, STALE, CURRENT, BREAKPOINT, NONFINITE,
    FALLBACK, DIMMED, SELECTED, FOUND, TAGGED, CREST,
) = (1 << bit for bit in range(16))  # fmt: skip

# The field of `Colours` that each state takes. Of a card's states, the last one here wins.
COLOURS = {
    CHANGED: "changed",
    TAGGED: "changed",
    FOUND: "warning",
    INVALID: "invalid",
    NONFINITE: "nonfinite",
    ERROR: "error",
    SELECTED: "accent",
    CURRENT: "current",
}
