"""The Inputs panel."""
