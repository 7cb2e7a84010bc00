"""Failures that the user can mend."""

# Starts the last line of a process that fails. `din serve` and the operator look for it.
ERROR_PREFIX = "error: "


class DinError(Exception):
    """Its message names the cause and is shown as it is, with no traceback."""
