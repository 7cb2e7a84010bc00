"""`din doctor`: `command` has its options, and the others gather facts and print findings."""
