"""Measurement of the belt's travel and the camera's pose from the frames of a live line."""
