"""What is issued for a row."""
