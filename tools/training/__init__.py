"""Dataset preparation, training and evaluation."""
