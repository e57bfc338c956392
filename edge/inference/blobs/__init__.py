"""Blob analysis: a detector that separates items from their background without a network."""
