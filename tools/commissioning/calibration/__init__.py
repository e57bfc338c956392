"""Calibration of the camera geometry, belt travel and gate timing (`edge calibrate`)."""
