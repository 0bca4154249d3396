"""The output tables, in a folder or a catalog."""
