"""What every operation builds on: its kinds, its context, its checks and its formulas."""
