"""Applies the label rules to rows and aggregates them into cell counts."""
