"""The schema of the resources, from which the CRDs and the reference page are generated."""
