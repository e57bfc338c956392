"""Evaluation of a model on labelled images, through the runtime and without torch."""
