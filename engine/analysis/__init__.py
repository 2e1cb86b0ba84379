"""Layouts of every tensor, how edits invalidate them, and the problems found on the way."""
