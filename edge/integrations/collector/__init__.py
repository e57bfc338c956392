"""Collects training frames from a line or a recording."""
