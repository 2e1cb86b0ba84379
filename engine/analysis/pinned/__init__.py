"""Sizes that hold for only one value of a symbol: finding them, and letting them vary."""
