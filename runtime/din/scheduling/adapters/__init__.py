"""The adapters that are open, and getting them to the executors."""
