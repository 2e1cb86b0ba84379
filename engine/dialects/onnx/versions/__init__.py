"""Moves a node of the standard from one opset to another, keeping what it computes."""
