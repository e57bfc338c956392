"""A seeded fault-injection campaign: the unmodified line, failing ports, and the invariants that must hold."""
