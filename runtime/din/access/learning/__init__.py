"""Tunes a small model, for each tenant apart, on the answers of a larger one and on corrections."""
