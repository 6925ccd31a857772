"""The built-in features, on the hooks that a third party gets."""
