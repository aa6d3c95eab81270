"""Regenerates the references and the command outputs of the manual: `python -m docs.refresh`."""
