"""Feature aggregation, the class vote and grade rules."""
