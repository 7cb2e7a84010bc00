"""`din tune`, a client of the files and fine-tuning jobs API."""
