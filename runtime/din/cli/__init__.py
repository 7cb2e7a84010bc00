"""The `din` command."""
