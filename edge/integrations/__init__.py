"""Adapters between a line and other programs: the panel and the frame collector."""
