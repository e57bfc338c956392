"""The hardware bring-up checks of `edge selftest`."""
