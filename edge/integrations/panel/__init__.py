"""The operator's page, `/metrics` and `/health`, served from a thread of the line's own process."""
