"""Scores of a model on a split, and of a results file against references."""
