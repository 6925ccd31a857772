"""Checks that are cheap enough to leave on."""
