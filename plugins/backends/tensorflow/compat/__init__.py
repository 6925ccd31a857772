"""The interfaces of tfdbg and tdb that need TensorFlow."""
