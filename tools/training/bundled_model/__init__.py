"""The training pipeline of the bundled mushroom detector (`make model`)."""
