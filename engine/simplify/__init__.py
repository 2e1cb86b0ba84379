"""Rewrites a model into a smaller one of the same format, with the same results."""
