"""Failures that the user can mend."""


class DinError(Exception):
    """Its message names the cause and is shown as it is, with no traceback."""
