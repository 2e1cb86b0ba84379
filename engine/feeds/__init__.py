"""Turns what users have into the tensors that a model takes."""
