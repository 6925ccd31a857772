"""The analyzer plugin."""
