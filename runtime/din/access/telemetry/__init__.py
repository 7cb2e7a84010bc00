"""What a scheduler shows to Prometheus and to a collector of traces."""
