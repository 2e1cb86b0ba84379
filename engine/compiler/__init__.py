"""Rewrites a graph in stages that can be watched, and runs the last one from a pool of memory."""
