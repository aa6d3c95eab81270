"""Reads inputs as batches. Only this package knows the file formats and array libraries."""
