"""Self-contained HTML pages, for handing a result to someone who does not have Opscope."""
