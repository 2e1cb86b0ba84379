"""The compiler in the window: keeps a compilation, and puts its stages on the canvas."""
