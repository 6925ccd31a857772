"""Frontends show Documents and collect commands."""
