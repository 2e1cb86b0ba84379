"""Comparing in the window: the Compare panel, the colours of the errors and both sides."""
