"""Which tokens run next, and where. `batcher` decides; `engine` and `service` do the I/O."""
