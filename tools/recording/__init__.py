"""Grading of a recorded video for `edge grade`, and its outputs."""
