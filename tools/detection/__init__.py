"""What `edge detect` does around the grader: finding the photos, and writing the results."""
