"""Branches, loops, calls, and the containers that they pass around."""
