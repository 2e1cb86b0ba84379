"""Runs and debugs the shown model, off the GUI thread."""
