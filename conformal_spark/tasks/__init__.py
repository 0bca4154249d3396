"""One module per command: read, call the core, write."""
