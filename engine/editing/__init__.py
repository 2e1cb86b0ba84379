"""Edits, which map one revision of a model to the next, and their history."""
