"""Every decision, as pure functions from what was observed to what should be written."""
