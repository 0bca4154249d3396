"""Coverage, verdicts and the gate."""
