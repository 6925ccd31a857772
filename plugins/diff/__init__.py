"""The first op where two runs part."""
