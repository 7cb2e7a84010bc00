"""Adapters by name: those of the spec, and those that admin calls and jobs publish."""
