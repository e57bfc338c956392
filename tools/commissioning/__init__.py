"""Calibration and the self-test."""
