"""The filters plugin."""
