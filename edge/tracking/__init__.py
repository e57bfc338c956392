"""Association of observations with items, and when to run inference."""
