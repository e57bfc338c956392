"""Assembles and supervises a line, and exposes its commands, status and events through `LineService`."""
