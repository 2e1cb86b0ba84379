"""Widgets that any panel may use. They know nothing of models."""
