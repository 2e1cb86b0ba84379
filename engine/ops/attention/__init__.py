"""Attention, its caches and its position embeddings."""
