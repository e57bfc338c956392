"""The inspection pipeline and the public `Grader`."""
