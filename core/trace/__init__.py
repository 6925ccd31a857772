"""Recorded runs: the Trace interface and the .tstep file."""
