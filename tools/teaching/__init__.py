"""Teaches a classifier from example photos: `edge teach`."""
