"""Reduces cell counts to a `Summary` and the clusters with the most pair errors."""
