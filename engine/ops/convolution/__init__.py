"""Convolutions and pools: operations that slide a window."""
