"""A simulated plant, whose only interface to the runtime is camera frames and pins."""
