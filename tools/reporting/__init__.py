"""Reports, plots and annotated images made from a line's journal and results."""
