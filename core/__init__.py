"""The core: it knows no framework, no terminal and no plugin."""
