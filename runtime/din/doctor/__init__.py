"""The checks of `din doctor` that need no cluster. Those that do are in `din_operator.doctor`."""
