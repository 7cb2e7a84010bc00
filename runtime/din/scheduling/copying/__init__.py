"""KV that comes from elsewhere: from a peer, from the store, or from the prefill executors."""
