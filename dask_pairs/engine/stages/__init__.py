"""The stages of an execution plan, one module each."""
