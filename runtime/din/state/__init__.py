"""What outlives an executor: shared blocks of KV, and a few records. Holds bytes, and no tensor."""
