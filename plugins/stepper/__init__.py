"""The stepper plugin."""
