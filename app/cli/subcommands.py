"""The subcommands. Each is the `command` of the module of that name."""

SUBCOMMANDS = ("inspect", "run", "compare", "reduce", "profile", "precision", "convert", "render")
