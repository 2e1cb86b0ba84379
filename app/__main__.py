"""`python -m opscope.app` is the same as `opscope`."""

from opscope.app.cli import main

main()
