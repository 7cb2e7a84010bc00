"""Tensor parallelism, applied to a plain model from outside."""
