"""Support for the commands that operate a real board: run, off and service."""
