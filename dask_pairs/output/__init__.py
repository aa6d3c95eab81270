"""Writes results as terminal text, JSON, CSV, Arrow and HTML.

A `View` pairs a result with the scores to output. rich, Jinja and matplotlib are imported on first
use.
"""
