"""Output handling that several commands share."""
