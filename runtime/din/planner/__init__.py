"""From a model's profile and a list of machines to layer ranges. Pure."""
