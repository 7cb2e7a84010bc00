"""How many copies of each stage the traffic needs. It watches a network from outside the batcher."""
