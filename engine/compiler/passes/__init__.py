"""One pass to a module. Each has a `PASS`, which `compiler.pipeline` puts in order."""
