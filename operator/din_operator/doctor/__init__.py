"""The checks of `din doctor` on a cluster. `gather` only reads, and the checks are pure."""
