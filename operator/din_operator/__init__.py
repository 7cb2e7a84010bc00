"""The Kubernetes operator: turns InferenceNetworks into ShardGroups, and those into pods."""
