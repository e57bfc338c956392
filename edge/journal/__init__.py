"""The SQLite journal of lots, items and events."""
