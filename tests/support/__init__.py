"""Fixtures and test doubles that several test directories share."""
