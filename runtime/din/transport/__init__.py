"""The gRPC protocol between the scheduler and its executors."""
