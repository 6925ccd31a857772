"""Live runs: what a backend reports to."""
