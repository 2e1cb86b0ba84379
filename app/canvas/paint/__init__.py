"""Draws a scene, on the screen or into a file."""
