"""Readers of line-oriented formats other than delimited text."""
