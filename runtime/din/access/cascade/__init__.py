"""A cascade: the network's own model answers, and passes a request to a larger one when in doubt."""
