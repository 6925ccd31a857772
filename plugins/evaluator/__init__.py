"""The evaluator plugin."""
