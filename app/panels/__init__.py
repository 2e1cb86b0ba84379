"""Docked panels. They talk through the document, and never import one another."""
