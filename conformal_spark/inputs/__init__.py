"""Read inputs as they were written."""
