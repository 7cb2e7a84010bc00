"""One stage of the model: its weights, its KV cache and the process that runs them."""
