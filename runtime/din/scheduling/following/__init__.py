"""Follows requests and steps for the logs, the metrics and the traces. It only listens to hooks."""
