"""Plain functions that build the objects which the operator makes. They decide nothing."""
