"""Editing, saving and recovery in the window."""
