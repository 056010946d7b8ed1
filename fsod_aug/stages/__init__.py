"""One module a subcommand: read files, call the library, write files."""
