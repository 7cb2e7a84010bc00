"""DIN serves one language model from several machines."""
