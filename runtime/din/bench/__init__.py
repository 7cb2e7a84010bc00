"""Measurements for users: what a link, a kind of parallelism or a split costs on their machines."""
