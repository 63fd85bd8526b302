"""The `clspool` command, and the work behind its subcommands."""
