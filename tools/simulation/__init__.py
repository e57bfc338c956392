"""Speed sweeps, replays and simulated shelves for the commands."""
