"""Letterboxing, and reconstruction of frames as gray, gradient and filter channels."""
