"""The blame plugin."""
