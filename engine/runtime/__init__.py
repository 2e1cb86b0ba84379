"""Runs a graph one node at a time and keeps what it computes."""
