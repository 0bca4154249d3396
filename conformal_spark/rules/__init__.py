"""How scores become thresholds."""
