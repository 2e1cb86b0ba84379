"""The compiler in the window: the compiled graph, its passes and its memory plan."""
