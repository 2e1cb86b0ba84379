"""The size and the cost of a model, or of a part of it."""
