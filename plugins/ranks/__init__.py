"""One verdict for a program of many processes."""
