"""The tfdbg plugin."""
