"""Comparing in the window: the comparison, the colours of its errors and both sides."""
